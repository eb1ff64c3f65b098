"""Patterns for `transform`: a target's own, and those that users write in Python."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch

from .. import _core
from .graph import DTYPES, Node, from_core, map_tensors, to_core


class Value(NamedTuple):
    """A tensor that a pattern has captured. A free size is a name."""

    capture: str
    name: str
    dtype: torch.dtype | None
    shape: list[int | str] | None
    constant: torch.Tensor | None
    """A copy of its value, if that is known."""


@dataclass(frozen=True)
class Op:
    types: tuple[str, ...]
    inputs: tuple[Any, ...]
    attributes: dict[str, Any]
    capture: str = ""

    def named(self, capture: str) -> "Op":
        """Also captures the operator's result."""
        return Op(self.types, self.inputs, self.attributes, capture)


@dataclass(frozen=True)
class Constant:
    """In an expression: any constant, which is captured under this name."""

    capture: str


Expression: TypeAlias = Op | Constant | str | float


def op(onnx_op: str | Sequence[str], /, *inputs: Any, **attributes: Any) -> Op:
    """One of ONNX's operators, or any of several.

    In an expression, an input is another `op`, a name that captures any tensor, a `Constant`, a number, or
    `...` for all further inputs. In a replacement it is an `op`, a captured `Value`, a tensor, a number or
    None.
    """
    return Op((onnx_op,) if isinstance(onnx_op, str) else tuple(onnx_op), inputs, attributes)


class Found:
    """A place where a pattern's expression fits. Index it by the name of a capture."""

    def __init__(self, values: dict[str, Any], nodes: list[Any]) -> None:
        self._values = values
        self.nodes = [
            Node(name, kind, i, o, map_tensors(a, _core.Tensor, from_core))
            for name, kind, i, o, a, _ in nodes
        ]
        """The last is the root."""

    def __getitem__(self, capture: str) -> Value:
        name, dtype, shape, tensor, _ = self._values[capture]
        return Value(capture, name, DTYPES.get(dtype), shape, tensor and from_core(tensor))


class Pattern:
    """A rule for `transform`. A subclass sets `expression`, and either defines `replace` or sets `fused`.

    The engine sees to it that no inner value of a match is used elsewhere, that the result keeps its type and
    shape, and that no trained parameter drops out.
    """

    expression: Op
    fused: str = ""
    """The class name of the fused module that the matched nodes become."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def check(self, found: Found) -> bool | str:
        """Whether the pattern applies. A text says why not, and goes into the plan's refusals."""
        return True

    def replace(self, found: Found) -> Op | Value:
        """What takes the place of the root's result."""
        raise NotImplementedError(f"pattern {self.name} must define replace() or set `fused`")

    def __repr__(self) -> str:
        return f"<pattern {self.name}>"


class BuiltIn(Pattern):
    def __init__(self, target: str, pattern: _core.Pattern, fuses: bool) -> None:
        self.target, self.pattern, self.fuses = target, pattern, fuses

    @property
    def name(self) -> str:
        return self.pattern.name

    def __deepcopy__(self, memo: Any) -> "BuiltIn":
        return self


def target_patterns(target: str) -> list[Pattern]:
    convert, fuse = _core.target_patterns(target)
    return [
        BuiltIn(target, pattern, fuses)
        for fuses, listed in [(False, convert), (True, fuse)]
        for pattern in listed
    ]


def _expr(expression: Any, captures: list[str]) -> _core.Expr:
    if expression is ...:
        return _core.Expr.rest()
    if isinstance(expression, int | float):
        return _core.Expr.scalar(expression)
    if isinstance(expression, str):
        expr, capture = _core.Expr.any_value(), expression
    elif isinstance(expression, Constant):
        expr, capture = _core.Expr.constant(), expression.capture
    elif isinstance(expression, Op) and not expression.attributes:
        expr, capture = (
            _core.Expr.op(expression.types, [_expr(part, captures) for part in expression.inputs]),
            expression.capture,
        )
    else:
        raise TypeError(f"{expression!r} cannot stand in a pattern's expression; test attributes in check()")
    captures.append(capture)
    return expr.named(capture) if capture else expr


def _formula(replacement: Any, dtype: torch.dtype | None) -> Any:
    if isinstance(replacement, Op) and len(replacement.types) == 1:
        inputs = [_formula(part, dtype) for part in replacement.inputs]
        return replacement.types[0], inputs, map_tensors(replacement.attributes, torch.Tensor, to_core)
    if isinstance(replacement, Value):
        return replacement.capture
    if isinstance(replacement, torch.Tensor):
        return to_core(replacement.clone())
    if isinstance(replacement, int | float | list):
        return to_core(torch.tensor(replacement, dtype=dtype if isinstance(replacement, float) else None))
    if replacement is None:
        return None
    raise TypeError(f"{replacement!r} cannot stand in a replacement; take captured tensors from `found`")


def _compiled(pattern: Pattern) -> _core.Pattern:
    if isinstance(pattern, BuiltIn):
        return pattern.pattern
    if not isinstance(getattr(pattern, "expression", None), Op):
        raise TypeError(f"pattern {pattern.name} needs an `expression` that is made by planish.op")
    if pattern.fused and not pattern.fused.isidentifier():
        raise ValueError(f"`fused` of pattern {pattern.name} names a class, which {pattern.fused!r} cannot")
    captures: list[str] = []
    root = _expr(pattern.expression, captures).named(" root")

    def check(values: dict[str, Any], nodes: list[Any]) -> bool | str:
        answer = pattern.check(Found(values, nodes))
        return answer if isinstance(answer, str) else bool(answer)

    def replace(values: dict[str, Any], nodes: list[Any]) -> Any:
        found = Found(values, nodes)
        return _formula(pattern.replace(found), found[" root"].dtype)

    return _core.Pattern(pattern.name, root, [*captures, " root"], check, replace, pattern.fused)


class PatternSet:
    """Patterns by phase, and the target that the built-in ones among them are for."""

    def __init__(self, patterns: Iterable[Pattern | type[Pattern]] | None) -> None:
        listed = [
            p() if isinstance(p, type) else p
            for p in (target_patterns("tensorrt") if patterns is None else patterns)
        ]
        for pattern in listed:
            if not isinstance(pattern, Pattern):
                raise TypeError(f"{pattern!r} is not a planish.Pattern")
        targets = sorted({pattern.target for pattern in listed if isinstance(pattern, BuiltIn)})
        if len(targets) > 1:
            raise _core.UsageError(f"the patterns are for more than one target: {', '.join(targets)}")
        self.target = targets[0] if targets else "tensorrt"
        fuses = [pattern.fuses if isinstance(pattern, BuiltIn) else bool(pattern.fused) for pattern in listed]
        self.convert, self.fuse = (
            [_compiled(p) for p, f in zip(listed, fuses, strict=True) if f == wanted]
            for wanted in (False, True)
        )
