"""`quantize`, and the switches for training what it returns."""

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from .. import _core
from .calibration import Observer, Reservoir
from .calling import Examples, name_arguments
from .config import QuantConfig, Skipped
from .graph import Graph, module_path, to_core
from .hastening import hasten
from .modules import FusedModule, RaisedModule
from .patterns import target_patterns
from .quantizers import Quantizer, QuantStub, WeightFakeQuantize
from .raising import Quantizers, raise_graph
from .sources import as_module
from .transformation import transform

_LEAST_FEEDS_FOR_RECOVERY = 8


def start_job(graph: Graph, options: dict[str, Any]) -> _core.Quantization:
    return _core.Quantization.make(graph.to_core(), _core.TrainingOptions(**options))


def _is_meant(module: nn.Module, entry: Any) -> bool:
    if not isinstance(entry, type):
        return module is entry
    # Each graph module has a class of its own.
    return isinstance(module, entry) or (
        issubclass(entry, FusedModule) and type(module).__name__ == entry.__name__
    )


def _skipped_nodes(model: nn.Module, fused: RaisedModule, field: str, entries: Skipped) -> set[str]:
    nodes: set[str] = set()
    for entry in [entries] if isinstance(entries, nn.Module | type) else entries:
        paths = [
            path for path, module in model.named_modules(remove_duplicate=False) if _is_meant(module, entry)
        ]
        if not paths:
            described = (
                f"the class {entry.__name__}" if isinstance(entry, type) else f"this {type(entry).__name__}"
            )
            raise _core.UsageError(
                f"ModulesToSkip.{field} names {described}, which matches nothing in the model. transform() "
                "copies "
                "its modules, so take the module from the fused graph, as in "
                "result.model.FusedConvBNAct_0.conv"
            )
        for path in paths:
            if model is fused and path:
                nodes.update(fused.record.places.get(path, ()))
            else:
                nodes.update(
                    node.name
                    for node in fused.record.graph.nodes
                    if not path or f"{module_path(node.name)}.".startswith(f"{path}.")
                )
    return nodes


def _fused(model: nn.Module, example_inputs: Examples | None) -> RaisedModule:
    if any(isinstance(module, Quantizer) for module in model.modules()):
        raise _core.UsageError("the model is quantized already; quantize the result of transform()")
    if not isinstance(model, RaisedModule):
        return transform(model, example_inputs).model
    return (
        model
        if model.is_as_recorded()
        else transform(model, example_inputs, target_patterns(model.record.target)).model
    )


def _calibrate(
    fused: RaisedModule, graph: Graph, job: _core.Quantization, loop: Callable[[Any], object], kept: int
) -> tuple[dict[str, _core.Histogram], Reservoir]:
    sites = [site for site in job.activation_sites if site.tensor == site.source]
    observers = {site.source: Observer(site.source) for site in sites}
    module = raise_graph(graph, fused.inputs, fused.outputs, False, Quantizers(sites, observers))
    reservoir = Reservoir(fused.inputs.ports, kept)
    if graph.device.type == "cpu":
        hasten(module)
    with module.inputs.register_forward_hook(reservoir.add), torch.no_grad():
        loop(module)
    if not reservoir.calls:
        raise _core.UsageError(
            "forward_loop never called the model that it was given, so nothing is calibrated"
        )
    return {name: observer.histogram for name, observer in observers.items()}, reservoir


def _quantizers(job: _core.Quantization, scales: _core.Scales, config: QuantConfig) -> Quantizers:
    sites, encodings = job.activation_sites, scales.activations
    stubs = {
        site.source: QuantStub(
            site.source, encodings[site.source], job.signed, config.activation.learn_scale and not site.fixed
        )
        for site in sites
    }
    weights = {
        layer: functools.partial(WeightFakeQuantize, grid, learn_scale=config.weight.learn_scale)
        for layer, grid in scales.weights.items()
    }
    return Quantizers(sites, stubs, weights, {site.layer: site.norm for site in job.weight_sites})


@torch.inference_mode(False)
def quantize(
    model: nn.Module,
    example_inputs: Examples | None = None,
    config: QuantConfig | None = None,
    forward_loop: Callable[[Any], object] | None = None,
    freeze_weights: bool = False,
) -> RaisedModule:
    """Return a copy of a transformed module that rounds activations and weights as its target will.

    `forward_loop(module)` calls the module on calibration samples; without it, the example inputs calibrate.
    With `freeze_weights`, the weights' scales stay as calibrated; otherwise they follow the weights in
    training.
    The result trains in an ordinary loop, and exports with `planish.export` or `torch.onnx.export`.
    """
    config = config or QuantConfig()
    model = as_module(model)
    fused = _fused(model, example_inputs)
    options: dict[str, Any] = {
        "target": fused.record.target,
        "settings": config.settings(),
        "activation_bits": config.activation.bits,
        "weight_bits": config.weight.bits,
        "float_inputs": _skipped_nodes(model, fused, "stub", config.skip.stub),
        "float_weights": _skipped_nodes(model, fused, "weight", config.skip.weight),
        "unscaled": _skipped_nodes(model, fused, "smooth", config.skip.smooth),
        "precisions": {},
    }
    if forward_loop is None:
        if example_inputs is None:
            raise _core.UsageError("quantize needs samples to calibrate on: give it a forward_loop")
        forward_loop = lambda module: module(**name_arguments(module, example_inputs))  # noqa: E731

    fused = copy.deepcopy(fused)
    modes = {module: module.training for module in fused.modules()}
    graph = fused.current_graph()
    job = start_job(graph, options)
    if not job.weight_sites:
        reasons = [f"; '{layer}' is not, as {reason}" for layer, _, reason in job.decisions]
        raise _core.Error(f"the model has no layer that can be quantized{''.join(reasons[:1])}")
    graph = graph.updated(job.trainable)
    versions = [graph.constants[name]._version for name in graph.variables]
    histograms, reservoir = _calibrate(
        fused, graph, job, forward_loop, 0 if config.recovery == "none" else config.samples
    )
    # The loop may have moved the module, or run it in training mode.
    if any(module.training for module in graph.origins.values()) or versions != [
        graph.constants[name]._version for name in graph.variables
    ]:
        job = start_job(graph, options)

    if config.recovery == "none" or (
        config.recovery == "auto" and len(reservoir.feeds) < _LEAST_FEEDS_FOR_RECOVERY
    ):
        scales, methods = job.choose_scales(histograms), "none"
    else:
        scales, methods, changed = job.recover(
            [[to_core(tensor) for tensor in feed] for feed in reservoir.feeds]
        )
        graph = graph.updated(job.trainable, changed)

    for module, mode in modes.items():
        module.training = mode
    quantized = raise_graph(
        graph, fused.inputs, fused.outputs, fused.training, _quantizers(job, scales, config)
    )
    quantized.to(graph.device)
    quantized.record.target = fused.record.target
    quantized.record.options = options | {
        "settings": options["settings"] | {"recovery": methods},
        "precisions": job.precisions,
    }
    quantized.record.decisions = job.decisions
    for quantizer in _parts(quantized, WeightFakeQuantize) if freeze_weights else ():
        quantizer.freeze()
    return quantized


def _parts(model: nn.Module, kind: type) -> Iterable[Any]:
    return [module for module in model.modules() if isinstance(module, kind)]


def freeze_scales(model: nn.Module, frozen: bool = True) -> None:
    """Stop scales from being learned or following the weights; with `frozen=False`, let them again."""
    for quantizer in _parts(model, Quantizer):
        quantizer.freeze(frozen)


def freeze_batch_norm(model: nn.Module) -> None:
    """Keep every BatchNorm on its running statistics, also after `train()`. Its parameters still train."""
    raised = _parts(model, RaisedModule)
    if not raised:
        raise _core.UsageError(
            "freeze_batch_norm takes the result of transform() or quantize(), or a module around it"
        )
    for module in raised:
        module.frozen_norms.update(
            path for path, part in module.named_modules() if isinstance(part, nn.modules.batchnorm._BatchNorm)
        )
        for path in module.frozen_norms:
            module.get_submodule(path).eval()
