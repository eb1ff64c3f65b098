"""Captures a module as a graph, with a free batch and with what it only does in training."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.utils import _pytree as pytree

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


Runner = Callable[[Captured], Callable[[Tensors], Tensors] | None]
"""Gives what runs the capture in eval mode, for comparison with the original. None if nothing can."""


class _NoBatch(Exception):
    """Says why the first axis cannot be left free."""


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
    sample = sample.detach().clone()
    module.training = True
    with torch.random.fork_rng([sample.device] if sample.is_cuda else []):
        result = module.forward(sample)
    module.training = False
    return bool(result.data_ptr() != sample.data_ptr() or sample._version > 0)


def _custom_gradients(results: Tensors) -> set[str]:
    """The names of the autograd.Functions that the results came through."""
    waiting: list[Any] = [result.grad_fn for result in results]
    seen = set()
    while waiting:
        if (function := waiting.pop()) is not None and function not in seen:
            seen.add(function)
            waiting += [earlier for earlier, _ in function.next_functions]
    kinds = {getattr(function, "_forward_cls", None) for function in seen}
    return {kind.__name__ for kind in kinds if kind and kind.__module__ != quantizers.__name__}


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
        self, module: nn.Module, arguments: Mapping[str, Any], by_keyword: bool, runner: Runner
    ) -> None:
        self.inputs = Inputs(arguments, by_keyword)
        self.example = self.inputs.tensors(*arguments.values())
        self.runner = runner
        self.model = sources.private_copy(module)
        self.modes = {part: part.training for part in self.model.modules()}
        # An exported module claims to be training, whatever it was exported in.
        self.training = module.training and not isinstance(self.model, sources.Replayed)
        # Some modules override train() to keep parts of themselves frozen.
        self.model.train()
        self.trained = {part for part in self.model.modules() if part.training}
        self.model.eval()
        self.noise: set[nn.Module] = set()
        self.custom_gradients: set[str] = set()
        self.warnings: list[str] = []
        self.why_fixed = "the model's code fixes the batch size"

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

        # The graph of gradients is only looked at, so it need keep no tensors.
        forgetful = torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda nothing: nothing)
        with contextlib.ExitStack() as hooks, torch.enable_grad(), forgetful:
            for module in filter(sources.may_be_noise, self.trained):
                hooks.enter_context(module.register_forward_hook(watch))
            result = self.inputs.call(self.model, [tensor.clone() for tensor in tensors])
        self.custom_gradients |= _custom_gradients(tensors_of(result))
        return pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, result)

    def with_own_training_code(self) -> list[nn.Module]:
        parts = [part for part in self.model.modules() if part in self.trained and part not in self.noise]
        return [
            p
            for p in parts
            if sources.reads_training(p)
            and not isinstance(p, (_NormBase, nn.modules.dropout._DropoutNd, quantizers.Quantizer))
        ]

    def export(self, tensors: Tensors, free: FreeAxes, in_training: Sequence[nn.Module]) -> Any:
        # Some models keep what they compute from parameters in eval mode, until train() is called.
        self.model.train().eval()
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
            self.model.train().eval()

    def graph(self, free: FreeAxes, outputs: Outputs, in_training: Sequence[nn.Module] = ()) -> Graph:
        program = self.export(_resized(self.example, free, 2, shrink=False), free, in_training)
        source = Source(program, self.model, self.noise, self.trained, bool(in_training))
        graph = translate(source, [port.name for port in self.inputs.ports], free, outputs.names)
        graph.device = sources.device_of(self.model)
        return graph

    def check_one_row(
        self, run: Callable[[Tensors], Tensors], free: FreeAxes, probe: Tensors, results: Tensors
    ) -> list[Tensors]:
        """Export takes a free size to be at least 2, so it says nothing of a batch of 1."""
        row = [tensor[:1] if 0 in axes else tensor for tensor, axes in zip(probe, free, strict=True)]
        try:
            expected = tensors_of(self.reference(row))
        except (AssertionError, IndexError, RuntimeError, ValueError):
            return []
        found = run(row)
        if disagreement([tensor.flatten() for tensor in found], [tensor.flatten() for tensor in expected]):
            raise _NoBatch("the model's code treats a batch of 1 differently")
        if problem := disagreement(found, expected):
            self.warnings.append(f"the result keeps the batch axis even for a batch of 1: {problem}")
        return [
            [one, many[:1]]
            for one, many in zip(found, results, strict=True)
            if many.shape == (len(probe[0]), *one.shape[1:]) and one.shape[:1] == (1,)
        ]

    def attempt(self, free: FreeAxes, batch_is_guessed: bool) -> Captured:
        try:
            probe = _resized(self.example, free, 3, shrink=True)
            result = self.reference(probe)
        except (AssertionError, RuntimeError, ValueError):
            probe = _resized(self.example, free, 3, shrink=False)
            result = self.reference(probe)
        outputs = Outputs(result)
        graph = self.graph(free, outputs)
        self.inputs.ports = [
            port._replace(shape=graph.types[port.name].shape or []) for port in self.inputs.ports
        ]
        captured = Captured(graph, self.inputs, outputs, self.training)
        if (run := self.runner(captured)) is None:
            return captured
        if problem := disagreement(run(probe), tensors_of(result)):
            raise UnsupportedError(f"the captured graph computes something else than the model: {problem}")
        if 0 in free[0] and isinstance(self.inputs.ports[0].shape[0], str):
            rows = self.check_one_row(run, free, probe, tensors_of(result))
            if batch_is_guessed and any(disagreement([alone], [among]) for alone, among in rows):
                raise _NoBatch("the model mixes the rows of its input, whose first axis is thus no batch")
        return captured

    def first_that_works(self, choices: list[FreeAxes]) -> tuple[Captured, FreeAxes]:
        """The last choice is what the user asked for."""
        for free in choices:
            try:
                return self.attempt(free, 0 not in choices[-1][0]), free
            except Exception as error:
                failure = error
                self.why_fixed = str(error) if isinstance(error, _NoBatch) else self.why_fixed
        if isinstance(failure, UnsupportedError | _NoBatch):
            raise UnsupportedError(str(failure)) from None
        # A fault that the model has by itself is the one to show.
        self.reference(self.example)
        raise UnsupportedError(
            f"torch.export cannot capture the model: {str(failure).strip().splitlines()[0]}"
        ) from failure

    def add_training(self, captured: Captured, free: FreeAxes) -> None:
        """Takes in what the model's own code does in training, as far as that is dropout or the like."""
        parts = self.with_own_training_code()

        def with_training(kinds: set[type]) -> Graph | None:
            try:
                graph = self.graph(free, captured.outputs, [part for part in parts if type(part) in kinds])
            except Exception:
                return None
            return graph if graph.in_eval_mode() == captured.graph.in_eval_mode() else None

        every: set[type] = {type(part) for part in parts}
        kept, graph = every, with_training(every) if every else None
        if graph is None and len(every) > 1:
            kept = {kind for kind in every if with_training({kind})}
            graph = with_training(kept) if kept else None
        if lost := every - (kept if graph else set()):
            names = ", ".join(sorted(kind.__name__ for kind in lost))
            self.warnings.append(f"the result computes in training what it does in eval mode, in: {names}")
        captured.graph = graph or captured.graph

        if self.custom_gradients:
            self.warnings.append(
                "the result differentiates the forward code, and does not call the backward, of: "
                + ", ".join(sorted(self.custom_gradients))
            )
        for module, mode in self.modes.items():
            module.training = mode


def capture(
    model: Any, examples: Examples | None, dynamic_axes: DynamicAxes | None, runner: Runner, trains: bool
) -> Captured:
    """The graph holds the tensors of a copy of the model, which stays as it is."""
    module = sources.as_module(model)
    carried = sources.carried_examples(module)
    guessed = examples is None and carried is None
    if examples is None:
        examples = carried[0] if carried else sources.guessed_image(module)
    job = _Capture(module, name_arguments(module, examples), isinstance(examples, Mapping), runner)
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
        captured, chosen = job.first_that_works(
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
        job.warnings.append(
            f"{job.why_fixed}, so the result only takes batches of {first} unless dynamic_axes frees an axis"
        )
    if trains:
        job.add_training(captured, chosen)
    for text in job.warnings:
        warnings.warn(text, stacklevel=5)
    return captured
