"""Captures a module as a graph, with a free batch and with what it only does in training."""

import contextlib
import itertools
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from .._core import UsageError
from . import quantizers, sources
from .calling import DynamicAxes, Examples, Inputs, Outputs, disagreement, name_arguments, tensors_of
from .graph import Graph, UnsupportedError
from .translate import Source, translate

Tensors = list[torch.Tensor]
FreeAxes = list[dict[int, str]]


@dataclass
class Captured:
    graph: Graph
    inputs: Inputs
    outputs: Outputs
    training: bool


Runner = Callable[[Captured, Tensors], Tensors | None]
"""Runs what was captured in eval mode, for comparison with the original. None if it cannot be compared."""


class _Flat(nn.Module):
    def __init__(self, model: nn.Module, inputs: Inputs) -> None:
        super().__init__()
        self.model = model
        self.call = inputs.call

    def forward(self, *tensors: torch.Tensor) -> Tensors:
        return tensors_of(self.call(self.model, tensors))


def _resized(tensors: Tensors, free: FreeAxes, batch: int, shrink: bool) -> Tensors:
    """Repeats or drops rows, since only the example shows which values are valid."""
    resized = []
    for tensor, axes in zip(tensors, free, strict=True):
        for axis in axes:
            size = tensor.shape[axis]
            wanted = batch if axis == 0 else max(2, size - min(32, size // 2) * shrink)
            tensor = tensor.index_select(axis, torch.arange(wanted, device=tensor.device) % size)
        resized.append(tensor.detach().clone())
    return resized


def _is_noise(module: nn.Module, sample: torch.Tensor) -> bool:
    """For a module that hands its input on in eval mode: whether it does something in training."""
    sample = sample.clone()
    module.training = True
    with torch.random.fork_rng([sample.device] if sample.is_cuda else []):
        result = module.forward(sample)
    module.training = False
    return bool(result.data_ptr() != sample.data_ptr() or sample._version > 0)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """A failed export logs its whole graph, and the next attempt may well succeed."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(None):
            yield
    finally:
        logging.disable(before)


class _Capture:
    def __init__(
        self, module: nn.Module, arguments: Mapping[str, Any], by_keyword: bool, run: Runner
    ) -> None:
        self.inputs = Inputs(arguments, by_keyword)
        self.example = self.inputs.tensors(*arguments.values())
        self.run = run
        self.model = sources.private_copy(module)
        self.modes = {part: part.training for part in self.model.modules()}
        self.model.training = self.training = module.training
        # Some modules override train() to keep parts of themselves frozen.
        self.model.train()
        self.trained = {part for part in self.model.modules() if part.training}
        self.model.eval()
        self.noise: set[nn.Module] = set()

    def reference(self, tensors: Tensors) -> Any:
        """Runs the original, and sees which of its modules are dropout or the like."""

        def watch(module: nn.Module, args: Any, result: Any) -> None:
            hands_on = (
                len(args) == 1 and isinstance(result, torch.Tensor) and isinstance(args[0], torch.Tensor)
            )
            if (
                hands_on
                and torch.equal(result.nan_to_num(), args[0].nan_to_num())
                and _is_noise(module, result)
            ):
                self.noise.add(module)

        with contextlib.ExitStack() as hooks, torch.no_grad():
            for module in filter(sources.may_be_noise, self.trained):
                hooks.enter_context(module.register_forward_hook(watch))
            return self.inputs.call(self.model, [tensor.clone() for tensor in tensors])

    def with_own_training_code(self) -> list[nn.Module]:
        parts = [part for part in self.model.modules() if part in self.trained and part not in self.noise]
        return [
            p
            for p in parts
            if sources.reads_training(p)
            and not isinstance(p, (_NormBase, nn.modules.dropout._DropoutNd, quantizers.Quantizer))
        ]

    def export(self, tensors: Tensors, free: FreeAxes, in_training: Sequence[nn.Module]) -> Any:
        for module in self.noise:
            module.forward = lambda x: nn.functional.dropout(x, 0.5, True)
        for module in in_training:
            module.training = True
        try:
            with _quietly(), quantizers.as_onnx_operators(), torch.enable_grad():
                shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free)
                return torch.export.export(
                    _Flat(self.model, self.inputs), tuple(tensors), dynamic_shapes=(shapes,), strict=False
                )
        finally:
            for module in self.noise:
                del module.forward
            for module in in_training:
                module.training = False

    def attempt(self, free: FreeAxes, keep_training: bool) -> Captured:
        try:
            probe = _resized(self.example, free, 3, shrink=True)
            result = self.reference(probe)
        except (AssertionError, RuntimeError, ValueError):
            probe = _resized(self.example, free, 3, shrink=False)
            result = self.reference(probe)
        outputs = Outputs(result)
        program = self.export(
            _resized(self.example, free, 2, shrink=False),
            free,
            self.with_own_training_code() if keep_training else [],
        )
        names = [port.name for port in self.inputs.ports]
        graph = translate(
            Source(program, self.model, self.noise, self.trained, keep_training), names, free, outputs.names
        )
        graph.device = sources.device_of(self.model)
        self.inputs.ports = [
            port._replace(shape=graph.types[port.name].shape or []) for port in self.inputs.ports
        ]
        captured = Captured(graph, self.inputs, outputs, self.training)
        found = self.run(captured, probe)
        if found is not None and (problem := disagreement(found, tensors_of(result))):
            raise UnsupportedError(f"the captured graph computes something else than the model: {problem}")
        return captured

    def first_that_works(self, choices: list[FreeAxes]) -> Captured:
        for free, keep_training in itertools.product(choices, (True, False)):
            if not keep_training and not self.with_own_training_code():
                continue
            try:
                captured = self.attempt(free, keep_training)
            except Exception as error:
                failure = error
                continue
            if not keep_training:
                kinds = ", ".join(sorted({type(part).__name__ for part in self.with_own_training_code()}))
                warnings.warn(
                    f"the result computes in training what it does in eval mode, in: {kinds}", stacklevel=5
                )
            for module, mode in self.modes.items():
                module.training = mode
            return captured
        if isinstance(failure, UnsupportedError):
            raise failure
        # A fault that the model has by itself is the one to show.
        self.reference(self.example)
        raise UnsupportedError(
            f"torch.export cannot capture the model: {str(failure).strip().splitlines()[0]}"
        ) from failure


def capture(model: Any, examples: Examples | None, dynamic_axes: DynamicAxes | None, run: Runner) -> Captured:
    """The graph holds the tensors of a copy of the model, which stays as it is."""
    module = sources.as_module(model)
    carried = sources.carried_examples(module)
    guessed = examples is None and carried is None
    if examples is None:
        examples = carried[0] if carried else sources.guessed_image(module)
    job = _Capture(module, name_arguments(module, examples), isinstance(examples, Mapping), run)
    ports = job.inputs.ports

    asked = job.inputs.free_axes(dynamic_axes or {})
    rows = next((port.shape[0] for port in ports if port.shape), None)
    batch = [
        ({0: "batch"} if port.shape[:1] == [rows] else {}) | axes
        for port, axes in zip(ports, asked, strict=True)
    ]
    hoped = {ports[0].name: range(2, len(ports[0].shape))} if guessed else carried[1] if carried else {}
    hoped_axes = job.inputs.free_axes({port.name: hoped.get(port.name, ()) for port in ports})
    choices = [[more | axes for more, axes in zip(hoped_axes, batch, strict=True)], batch, asked]
    try:
        captured = job.first_that_works(
            [free for index, free in enumerate(choices) if free not in choices[:index]]
        )
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        if not guessed or isinstance(error, UnsupportedError):
            raise
        raise UsageError(
            f"the model does not run on an input of {ports[0].example_shape}, so it needs example inputs: "
            f"{sources.HOW_TO_PASS}"
        ) from error

    for port, axes in zip(captured.inputs.ports, asked, strict=True):
        for axis in axes:
            if isinstance(port.shape[axis], int):
                raise UsageError(
                    f"axis {axis} of '{port.name}' cannot be free: the model's code fixes it at "
                    f"{port.shape[axis]}"
                )
    if isinstance(first := next(iter(captured.inputs.ports[0].shape), ""), int) and not asked[0]:
        warnings.warn(
            f"the model's code fixes the batch size, so the result only takes batches of {first}",
            stacklevel=4,
        )
    return captured
