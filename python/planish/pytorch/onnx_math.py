"""ONNX's arithmetic, comparisons and reductions, in PyTorch."""

import functools
import operator
from typing import Any

import torch

from .graph import DTYPES, Node
from .scope import RULES, Scope, Sizes, rule

_SAME_NAMES = ["Abs", "Acos", "Asin", "Atan", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "IsInf", "IsNaN"]
_SAME_NAMES += ["Log", "Reciprocal", "Round", "Sign", "Sin", "Sinh", "Sqrt", "Tan"]
_UNARY = {name: getattr(torch, name.lower()) for name in _SAME_NAMES} | {"Not": torch.logical_not}
_OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
}
_ON_SIZES = {name: _OPERATORS[name] for name in ("Add", "Sub", "Mul")} | {
    "Div": operator.floordiv,
    "Mod": operator.mod,
    "Max": torch.sym_max,
    "Min": torch.sym_min,
}
_REDUCTIONS = {
    "ReduceSum": torch.sum,
    "ReduceMean": torch.mean,
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceLogSumExp": torch.logsumexp,
}

RULES.update({op: lambda s, node: s.call(_UNARY[node.op], s.tensor(node, 0)) for op in _UNARY})


def _on_sizes(s: Scope, node: Node) -> Sizes | None:
    operands = s.all_sizes(node) if node.op in _ON_SIZES and len(node.inputs) == 2 else None
    if operands is None:
        return None
    length = max(len(operand.items) for operand in operands)
    pairs = zip(
        *(operand.items * (length // max(len(operand.items), 1)) for operand in operands), strict=True
    )
    function = _ON_SIZES[node.op]
    items = [
        function(*pair) if all(isinstance(n, int) for n in pair) else s.call(function, *pair)
        for pair in pairs
    ]
    return Sizes(items, all(operand.is_scalar for operand in operands))


def _operands(s: Scope, node: Node) -> list[Any]:
    """Numbers stay numbers, but one of the operands is a tensor."""
    first = s.operand(node, 0) if s.number(node, 1) is None else s.tensor(node, 0)
    return [first, s.operand(node, 1)]


@rule(*_OPERATORS, "Div", "Mod")
def binary(s: Scope, node: Node) -> Any:
    if sizes := _on_sizes(s, node):
        return sizes
    dtype = s.graph.types[node.inputs[0]].dtype
    if node.op == "Mod":
        return s.call(
            torch.fmod if node.attributes.get("fmod") else torch.remainder,
            s.tensor(node, 0),
            s.operand(node, 1),
        )
    if node.op == "Div" and dtype and not dtype.is_floating_point:
        return s.call(torch.div, *_operands(s, node), rounding_mode="trunc")
    return s.call(_OPERATORS.get(node.op, operator.truediv), *_operands(s, node))


@rule("Neg")
def negative(s: Scope, node: Node) -> Any:
    sizes = s.sizes(node, 0)
    return Sizes([-item for item in sizes.items], sizes.is_scalar) if sizes else -s.tensor(node, 0)


@rule("Max", "Min", "Sum", "Mean")
def variadic(s: Scope, node: Node) -> Any:
    if sizes := _on_sizes(s, node):
        return sizes
    function = {"Max": torch.maximum, "Min": torch.minimum}.get(node.op, operator.add)
    result = functools.reduce(
        functools.partial(s.call, function), (s.tensor(node, i) for i in range(len(node.inputs)))
    )
    return result / len(node.inputs) if node.op == "Mean" else result


@rule("Where")
def where(s: Scope, node: Node) -> Any:
    first = s.operand(node, 1) if s.number(node, 2) is None else s.tensor(node, 1)
    return s.call(torch.where, s.tensor(node, 0), first, s.operand(node, 2))


@rule("Cast")
def cast(s: Scope, node: Node) -> Any:
    if node.attributes["to"] not in DTYPES:
        s.refuse(node, f"PyTorch has no counterpart of element type {node.attributes['to']}")
    dtype = DTYPES[node.attributes["to"]]
    return (dtype in (torch.int32, torch.int64) and s.sizes(node, 0)) or s.tensor(node, 0).to(dtype)


@rule(*_REDUCTIONS, "ReduceL1", "ReduceL2", "ReduceSumSquare")
def reduce(s: Scope, node: Node) -> Any:
    x = s.tensor(node, 0)
    axes = s.fixed_integers(node, 1, node.attributes.get("axes"))
    if not axes and node.attributes.get("noop_with_empty_axes"):
        return x
    options = {
        "dim": axes or list(range(len(s.shape(node)))),
        "keepdim": bool(node.attributes.get("keepdims", 1)),
    }
    if node.op in ("ReduceL1", "ReduceL2"):
        return s.call(torch.linalg.vector_norm, x, int(node.op[-1]), **options)
    return s.call(
        _REDUCTIONS.get(node.op, torch.sum), x * x if node.op == "ReduceSumSquare" else x, **options
    )


@rule("ArgMax", "ArgMin")
def position(s: Scope, node: Node) -> Any:
    if node.attributes.get("select_last_index"):
        s.refuse(node, "it picks the last of equal values")
    function = torch.argmax if node.op == "ArgMax" else torch.argmin
    return s.call(
        function, s.tensor(node, 0), node.attributes.get("axis", 0), bool(node.attributes.get("keepdims", 1))
    )


@rule("TopK")
def top(s: Scope, node: Node) -> Any:
    axis, largest = node.attributes.get("axis", -1), bool(node.attributes.get("largest", 1))
    found = s.call(torch.topk, s.tensor(node, 0), s.integers(node, 1)[0], axis, largest)
    return found[0], found[1]


@rule("CumSum")
def running_sum(s: Scope, node: Node) -> Any:
    if node.attributes.get("exclusive") or node.attributes.get("reverse"):
        s.refuse(node, "it is exclusive or reversed")
    return s.call(
        torch.cumsum,
        s.tensor(node, 0),
        s.fixed_integers(node, 1)[0],
        dtype=s.graph.types[node.inputs[0]].dtype,
    )


@rule("Einsum")
def einsum(s: Scope, node: Node) -> Any:
    return s.call(
        torch.einsum, node.attributes["equation"], *(s.tensor(node, i) for i in range(len(node.inputs)))
    )


@rule("Trilu")
def triangle(s: Scope, node: Node) -> Any:
    return s.call(
        torch.triu if node.attributes.get("upper", 1) else torch.tril,
        s.tensor(node, 0),
        s.integers(node, 1, [0])[0],
    )
