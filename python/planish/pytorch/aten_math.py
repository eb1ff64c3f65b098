"""ATen's arithmetic, comparisons and reductions, in ONNX."""

import functools
import math
from typing import Any

import torch

from .builder import RULES, Builder, Decompose, Operand, Value, fixed, rule
from .graph import onnx_dtype

_SAME_NAMES = ["Abs", "Acos", "Asin", "Atan", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "Log", "Mish"]
_SAME_NAMES += ["Neg", "Reciprocal", "Relu", "Selu", "Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"]
_UNARY = {name.lower(): name for name in [*_SAME_NAMES, "HardSwish"]}
_BINARY = {"maximum": "Max", "minimum": "Min", "remainder": "Mod"}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_LOGIC = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
_REDUCTIONS = {
    "sum": "ReduceSum",
    "mean": "ReduceMean",
    "amax": "ReduceMax",
    "amin": "ReduceMin",
    "logsumexp": "ReduceLogSumExp",
}


def _elementwise(op: str, b: Builder, *operands: Operand) -> str:
    if op == "Mod" and b.result.is_floating_point():
        x, y = operands
        return b.math("Sub", x, b.math("Mul", b.math("Floor", b.math("Div", x, y)), y))
    return b.math(op, *operands)


def _compare(op: str, b: Builder, x: Operand, y: Operand) -> str:
    def stand_in(operand: Operand) -> Any:
        known = getattr(operand, "meta", operand)
        if isinstance(known, torch.Tensor):
            return torch.empty([1] * known.ndim, dtype=known.dtype)
        return 0 if isinstance(known, torch.SymInt) else known

    dtype = torch.result_type(stand_in(x), stand_in(y))
    return b.op(op, b.name(x, dtype), b.name(y, dtype))


def _logic(op: str, b: Builder, *operands: Operand) -> str:
    if b.result.dtype != torch.bool:
        b.refuse("it is only supported on booleans")
    return b.math(op, *operands)


def _axes(x: Operand, dims: Any) -> list[int]:
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return [dim % x.ndim for dim in listed] if x.ndim else []


def _reduce(op: str, b: Builder, x: Operand, dims: Any = None, keep: bool = False, **_: Any) -> str:
    return b.op(op, b.name(x, b.result.dtype), b.integers(_axes(x, dims)), keepdims=int(keep))


RULES.update({name: functools.partial(_elementwise, op) for name, op in (_UNARY | _BINARY).items()})
RULES.update({name: functools.partial(_compare, op) for name, op in _COMPARISONS.items()})
RULES.update({name: functools.partial(_reduce, op) for name, op in _REDUCTIONS.items()})
for _name, _op in _LOGIC.items():
    rule(f"logical_{_name}", f"bitwise_{_name}", f"__{_name}_", f"__i{_name}_")(
        functools.partial(_logic, _op)
    )


def _times(b: Builder, x: Operand, alpha: Any) -> Operand:
    return x if alpha == 1 else b.math("Mul", x, alpha)


@rule("add")
def add(b: Builder, x: Operand, y: Operand, alpha: Any = 1) -> str:
    return b.math("Or" if b.result.dtype == torch.bool else "Add", x, _times(b, y, alpha))


@rule("sub")
def sub(b: Builder, x: Operand, y: Operand, alpha: Any = 1) -> str:
    return b.math("Sub", x, _times(b, y, alpha))


@rule("rsub")
def rsub(b: Builder, x: Operand, y: Operand, alpha: Any = 1) -> str:
    return sub(b, y, x, alpha)


@rule("mul")
def mul(b: Builder, x: Operand, y: Operand) -> str:
    for mask, other in [(x, y), (y, x)]:
        if hasattr(mask, "applied"):
            return str(mask.applied(b, other))
    return b.math("And" if b.result.dtype == torch.bool else "Mul", x, y)


@rule("div", "true_divide")
def div(b: Builder, x: Operand, y: Operand, rounding_mode: str | None = None) -> Any:
    if hasattr(x, "divided"):
        return x.divided(b, y)
    if not b.result.is_floating_point():
        return b.math("Div", b.math("Sub", x, b.math("Mod", x, y)) if rounding_mode == "floor" else x, y)
    quotient = b.math("Div", x, y)
    if rounding_mode == "trunc":
        return b.op("Mul", b.op("Sign", quotient), b.op("Floor", b.op("Abs", quotient)))
    return b.op("Floor", quotient) if rounding_mode else quotient


@rule("floor_divide")
def floor_divide(b: Builder, x: Operand, y: Operand) -> Any:
    return div(b, x, y, "floor")


@rule("pow")
def power(b: Builder, x: Operand, y: Operand) -> str:
    return b.math("Pow", x, y)


@rule("square")
def square(b: Builder, x: Operand) -> str:
    return b.math("Mul", x, x)


@rule("rsqrt")
def rsqrt(b: Builder, x: Operand) -> str:
    return b.op("Reciprocal", b.math("Sqrt", x))


@rule("log1p")
def log1p(b: Builder, x: Operand) -> str:
    return b.op("Log", b.math("Add", x, 1))


@rule("expm1")
def expm1(b: Builder, x: Operand) -> str:
    return b.math("Sub", b.math("Exp", x), 1)


@rule("round")
def round_to_even(b: Builder, x: Operand, decimals: int = 0) -> str:
    if decimals:
        b.refuse("it rounds to decimals")
    return b.op("Round", x)


@rule("isnan")
def isnan(b: Builder, x: Operand) -> str:
    return b.op("IsNaN", x)


@rule("isinf")
def isinf(b: Builder, x: Operand) -> str:
    return b.op("IsInf", x)


@rule("ne")
def not_equal(b: Builder, x: Operand, y: Operand) -> str:
    return b.op("Not", _compare("Equal", b, x, y))


@rule("where")
def where(b: Builder, condition: Operand, *choices: Operand) -> str:
    if not choices:
        b.refuse("the size of its result depends on the data")
    if b.result.dtype == torch.bool:
        # ONNX Runtime has no Where on booleans.
        return b.math(
            "Or", b.math("And", condition, choices[0]), b.math("And", b.op("Not", condition), choices[1])
        )
    return b.op("Where", condition, *(b.name(choice, b.result.dtype) for choice in choices))


@rule("masked_fill")
def masked_fill(b: Builder, x: Operand, mask: Operand, value: Operand) -> str:
    return where(b, mask, value, x)


@rule("clamp", "clip", "hardtanh", "clamp_min")
def clamp(b: Builder, x: Operand, low: Operand, high: Operand = None) -> str:
    if not any(isinstance(bound, Value | torch.Tensor) for bound in (low, high)):
        return b.math("Clip", x, low, high)
    raised = b.name(x, b.result.dtype) if low is None else b.math("Max", x, low)
    return raised if high is None else b.math("Min", raised, high)


@rule("clamp_max")
def clamp_max(b: Builder, x: Operand, high: Operand) -> str:
    return clamp(b, x, None, high)


@rule("_to_copy", "to", "type_as", "convert_element_type")
def cast(b: Builder, x: Operand, *_: Any, **__: Any) -> str:
    return b.name(x, b.result.dtype)


def _extreme(op: str, b: Builder, x: Operand, dim: Operand = None, keep: bool = False) -> Any:
    if dim is None:
        return _reduce(f"Reduce{op}", b, x)
    if not isinstance(dim, int):
        return b.math(op, x, dim)
    return [b.op(f"Reduce{op}", x, b.integers([dim]), keepdims=int(keep)), _position(op, b, x, dim, keep)]


def _position(op: str, b: Builder, x: Operand, dim: int | None, keep: bool) -> str:
    if dim is None:
        return b.reshape(b.op(f"Arg{op}", b.reshape(x, [-1]), keepdims=0), b.result.shape)
    return b.op(f"Arg{op}", x, axis=dim, keepdims=int(keep))


def _truth(op: str, b: Builder, x: Operand, dims: Any = None, keep: bool = False) -> str:
    numbers = b.op("Cast", b.name(x, torch.bool), to=onnx_dtype(torch.int32))
    return b.op(
        "Cast", b.op(op, numbers, b.integers(_axes(x, dims)), keepdims=int(keep)), to=onnx_dtype(torch.bool)
    )


for _op, _quantifier in [("Max", "any"), ("Min", "all")]:
    RULES[_op.lower()] = functools.partial(_extreme, _op)
    RULES[f"arg{_op.lower()}"] = functools.partial(_position, _op)
    RULES[_quantifier] = functools.partial(_truth, f"Reduce{_op}")


def _moments(b: Builder, x: Operand, dims: Any, keep: bool, correction: float, root: bool) -> list[str]:
    axes = _axes(x, dims)
    mean = b.op("ReduceMean", x, b.integers(axes))
    centred = b.op("Sub", x, mean)
    sizes = [x.shape[axis] for axis in axes]
    if correction and not fixed(sizes):
        b.refuse("it corrects for a count that is not fixed")
    if root and fixed(sizes):
        # Unlike that of a square root, the gradient of a norm is finite at zero.
        norm = b.op("ReduceL2", centred, b.integers(axes), keepdims=int(keep))
        spread = b.op("Mul", norm, b.name((math.prod(sizes) - correction) ** -0.5, x.dtype))
    else:
        spread = b.op("ReduceMean", b.op("Mul", centred, centred), b.integers(axes), keepdims=int(keep))
        if correction:
            spread = b.op("Mul", spread, b.name(math.prod(sizes) / (math.prod(sizes) - correction), x.dtype))
        spread = b.op("Sqrt", spread) if root else spread
    return [spread, mean if keep else b.op("Squeeze", mean, b.integers(axes))]


def _spread(root: bool, with_mean: bool, b: Builder, x: Operand, *args: Any, **named: Any) -> Any:
    if "correction" in named:
        dims, keep, correction = (
            args[0],
            named["keepdim"],
            1 if named["correction"] is None else named["correction"],
        )
    else:
        dims, correction, keep = args if len(args) == 3 else (None, args[0], False)
    spread, mean = _moments(b, x, dims, keep, correction, root)
    return [spread, mean] if with_mean else spread


for _name in ("var", "std", "var_mean", "std_mean"):
    RULES[_name] = functools.partial(_spread, _name.startswith("std"), _name.endswith("mean"))


@rule("linalg_vector_norm")
def vector_norm(b: Builder, x: Operand, order: float, dims: Any, keep: bool, **_: Any) -> str:
    if order not in (1, 2):
        raise Decompose
    return _reduce(f"ReduceL{order:.0f}", b, x, dims, keep)


@rule("cumsum")
def cumsum(b: Builder, x: Operand, dim: int, **_: Any) -> str:
    return b.op("CumSum", b.name(x, b.result.dtype), dim)


@rule("topk")
def topk(b: Builder, x: Operand, count: Operand, dim: int, largest: bool, _sorted: bool) -> list[str]:
    return b.node("TopK", [x, b.integers([count])], 2, {"axis": dim, "largest": int(largest)}).outputs


@rule("matmul", "mm", "bmm", "mv", "dot")
def matmul(b: Builder, x: Operand, y: Operand) -> str:
    return b.op("MatMul", x, y)


@rule("addmm", "baddbmm")
def addmm(b: Builder, bias: Operand, x: Operand, y: Operand, beta: float, alpha: float) -> Any:
    product = _times(b, b.op("MatMul", x, y), alpha)
    return b.math("Add", product, _times(b, bias, beta)) if beta else product


@rule("einsum")
def einsum(b: Builder, equation: str, operands: list[Operand], **_: Any) -> str:
    return b.op("Einsum", *operands, equation=equation.replace(" ", ""))
