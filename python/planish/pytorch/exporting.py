"""`export`: a module as an ONNX file, written from the core's graph."""

import dataclasses
import logging
import shlex
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from .. import _core
from .calling import DynamicAxes, Examples, Inputs, disagreement, name_arguments
from .capture import Tensors, capture
from .graph import Graph, Type, UnsupportedError, from_core, to_core
from .modules import RaisedModule
from .patterns import PatternSet, target_patterns
from .quantization import start_job
from .raising import eval_function
from .sources import as_module


def _on_runtime(graph: Graph) -> Callable[[Tensors], Tensors] | None:
    """None where rounding is too coarse to compare, or ONNX Runtime lacks the kernels."""
    dtypes = {tensor.dtype for tensor in graph.constants.values()} | {
        graph.types[name].dtype for name in graph.inputs
    }
    if dtypes & {torch.float16, torch.bfloat16, torch.float64} or any(
        node.op == "QuantizeLinear" for node in graph.nodes
    ):
        return None
    return lambda tensors: [from_core(result) for result in graph.to_core().run([*map(to_core, tensors)])]


def _with_shapes(
    graph: Graph, inputs: Inputs, examples: list[torch.Tensor] | None, dynamic_axes: DynamicAxes | None
) -> Graph:
    types = dict(graph.types)
    for index, (port, asked) in enumerate(
        zip(inputs.ports, inputs.free_axes(dynamic_axes or {}), strict=True)
    ):
        shape = list(port.shape)
        for axis, size in enumerate(shape):
            if axis in asked and isinstance(size, int):
                raise _core.UsageError(
                    f"axis {axis} of '{port.name}' was fixed at {size} when the module was captured; name "
                    "it in the dynamic_axes of transform()"
                )
            is_kept = size == "batch" or examples is None if dynamic_axes is None else False
            if isinstance(size, str) and not is_kept:
                shape[axis] = (
                    asked.get(axis) or (examples[index].shape if examples else port.example_shape)[axis]
                )
        types[port.name] = Type(port.dtype, shape)
    return dataclasses.replace(graph, types=types)


def _recorded(
    module: RaisedModule, example_inputs: Examples | None, dynamic_axes: DynamicAxes | None
) -> _core.Model:
    graph, inputs, record = module.current_graph(), module.inputs, module.record
    examples = (
        None
        if example_inputs is None
        else inputs(*(name_arguments(module, example_inputs)[name] for name in inputs.names))
    )
    tensors = [tensor.to(graph.device) for tensor in examples or inputs.noise(graph.device)]
    # The module and the file come from one graph. This shows that they also read it alike.
    if run := _on_runtime(graph):
        expected = eval_function(graph.updated(graph.to_core()), inputs, module.outputs)(tensors)
        if problem := disagreement(run(tensors), expected):
            raise UnsupportedError(f"ONNX Runtime computes something else than the module: {problem}")

    graph = _with_shapes(graph, inputs, examples, dynamic_axes)
    if record.options is None:
        return _core.freeze(graph.to_core())
    children: dict[str, Any] = dict(module.named_modules(remove_duplicate=False))
    encodings = {source: children[path].encoding() for source, path in record.stubs.items()}
    grids = {layer: children[path].grid() for layer, path in record.weight_quantizers.items()}
    return start_job(graph, record.options).build(_core.Scales(encodings, grids))


def _captured(module: Any, example_inputs: Examples | None, dynamic_axes: DynamicAxes | None) -> _core.Model:
    captured = capture(
        module, example_inputs, dynamic_axes, lambda found: _on_runtime(found.graph), trains=False
    )
    graph = (
        captured.graph
        if dynamic_axes is None
        else _with_shapes(captured.graph, captured.inputs, None, dynamic_axes)
    )
    model = dataclasses.replace(graph, variables=set()).to_core()
    _core.transform_trainable(model, PatternSet(target_patterns("onnxruntime")).convert, [], set())
    return model


@torch.inference_mode(False)
def export(
    model: Any,
    output: str | PathLike[str],
    example_inputs: Examples | None = None,
    *,
    dynamic_axes: DynamicAxes | None = None,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    target_version: str | None = None,
) -> Path:
    """Write a module, as it computes in eval mode, to an ONNX file. Trained scales become standard Q/DQ.

    By default the batch is free. With `dynamic_axes`, just the axes that it names are, so `{}` fixes all.
    Its keys are the names of the module's inputs, or the `input_names` that replace them.
    With `target_version`, the file has the form for that TensorRT. Then `example_inputs` are needed, and
    should be real samples: they show what would overflow FP16.
    """
    if target_version is not None and example_inputs is None:
        raise _core.UsageError("`target_version` needs `example_inputs`, which show what would overflow FP16")
    module = as_module(model)
    if dynamic_axes and input_names:
        dynamic_axes = {
            input_names.index(name) if name in input_names else name: axes
            for name, axes in dynamic_axes.items()
        }
    if dynamic_axes:
        # PyTorch's exporter wants the outputs' axes named too. Here they follow from the inputs'.
        dynamic_axes = {name: axes for name, axes in dynamic_axes.items() if name not in output_names}
    is_recorded = isinstance(module, RaisedModule) and module.is_as_recorded()
    built = (_recorded if is_recorded else _captured)(module, example_inputs, dynamic_axes)  # type: ignore[arg-type]
    if target_version is not None:
        named = name_arguments(module, example_inputs)  # type: ignore[arg-type]
        sample = [to_core(tensor) for tensor in Inputs(named, by_keyword=False).tensors(*named.values())]
        built, flags = _core.finish_for_tensorrt(built, str(target_version), sample)
        if not set(flags) <= {"--fp16", "--int8"}:
            logging.getLogger("planish").warning("build '%s' with: %s", output, shlex.join(flags))
    built.name_ports(input_names, output_names)
    built.save(output)
    return Path(output)
