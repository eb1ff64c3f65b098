"""`transform`, and the plan that it follows."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .. import _core
from .calling import DynamicAxes, Examples
from .capture import Captured, Tensors, capture
from .graph import module_path
from .modules import RaisedModule
from .onnx_files import load_onnx
from .patterns import Pattern, PatternSet
from .raising import eval_function, raise_graph

Patterns = Iterable[Pattern | type[Pattern]]


@dataclass
class PatternMatch:
    """One step of a plan. Set `apply` to False to leave it out."""

    id: str
    pattern: str
    nodes: list[str]
    fused: str
    """The name of the fused module that it makes; empty for a conversion."""
    apply: bool = True

    @property
    def modules(self) -> list[str]:
        """The paths, in the user's model, of the modules that the nodes came from."""
        return list(dict.fromkeys(module_path(node) for node in self.nodes if "/" in node))

    def __str__(self) -> str:
        outcome = (f" -> {self.fused}" if self.fused else "") + ("" if self.apply else " (off)")
        return f"{self.pattern}: {', '.join(self.modules or self.nodes)}{outcome}"


class Refusal(NamedTuple):
    """A pattern that fits, and why it was not applied."""

    pattern: str
    node: str
    why: str
    message: str


@dataclass
class TransformationPlan:
    matches: list[PatternMatch]
    refusals: list[Refusal]
    _captured: Captured = field(repr=False)
    _patterns: PatternSet = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(map(str, self.matches))


class TransformationResult(NamedTuple):
    model: RaisedModule
    matches: list[PatternMatch]
    refusals: list[Refusal]


def _as_raised(captured: Captured) -> Callable[[Tensors], Tensors]:
    return eval_function(captured.graph.updated(captured.graph.to_core()), captured.inputs, captured.outputs)


def _captured(model: Any, example_inputs: Examples | None, dynamic_axes: DynamicAxes | None) -> Captured:
    if isinstance(model, str) or hasattr(model, "__fspath__"):
        return load_onnx(model)
    return capture(model, example_inputs, dynamic_axes, _as_raised, trains=True)


def _rewrite(
    captured: Captured, patterns: PatternSet, disabled: set[str]
) -> tuple[_core.Model, list[PatternMatch], list[Refusal]]:
    model = captured.graph.to_core()
    steps, refusals = _core.transform_trainable(model, patterns.convert, patterns.fuse, disabled)
    return model, [PatternMatch(*step) for step in steps], [Refusal(*refusal) for refusal in refusals]


def _result(captured: Captured, patterns: PatternSet, disabled: set[str]) -> TransformationResult:
    model, matches, refusals = _rewrite(captured, patterns, disabled)
    module = raise_graph(captured.graph.updated(model), captured.inputs, captured.outputs, captured.training)
    module.record.target = patterns.target
    return TransformationResult(module, matches, refusals)


@torch.inference_mode(False)
def get_transformation_plan(
    model: Any,
    example_inputs: Examples | None = None,
    patterns: Patterns | None = None,
    *,
    dynamic_axes: DynamicAxes | None = None,
) -> TransformationPlan:
    """List what `transform` would do, for you to edit. The plan holds a copy of the model as it is now."""
    chosen = PatternSet(patterns)
    captured = _captured(model, example_inputs, dynamic_axes)
    return TransformationPlan(*_rewrite(captured, chosen, set())[1:], captured, chosen)


@torch.inference_mode(False)
def apply_transformation_plan(plan: TransformationPlan) -> TransformationResult:
    """Follow a plan. What comes after a match that is turned off is planned again, so smaller groups may
    form.
    """
    return _result(
        copy.deepcopy(plan._captured), plan._patterns, {match.id for match in plan.matches if not match.apply}
    )


@torch.inference_mode(False)
def transform(
    model: Any,
    example_inputs: Examples | None = None,
    patterns: Patterns | None = None,
    *,
    dynamic_axes: DynamicAxes | None = None,
) -> TransformationResult:
    """Convert and fuse a model for a target, into a `torch.fx.GraphModule` that computes and trains the same.

    `model` is an eager, traced or exported module, which stays untouched, or the path of an ONNX file.
    `patterns` are TensorRT's by default. The batch size stays free, and so do the axes in `dynamic_axes`.
    """
    chosen = PatternSet(patterns)
    return _result(_captured(model, example_inputs, dynamic_axes), chosen, set())
