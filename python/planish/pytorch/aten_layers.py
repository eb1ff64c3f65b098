"""ATen's layers of neural networks, in ONNX."""

import functools
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .builder import RULES, Builder, Decompose, Operand, Value, fixed, rule
from .functional import DropMask
from .graph import UnsupportedError, onnx_dtype

if TYPE_CHECKING:
    from .translate import Translator


def _each(numbers: Any, x: Operand) -> list[int]:
    """One for each spatial axis."""
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    return listed * (x.ndim - 2) if len(listed) == 1 else listed


@rule("conv1d", "conv2d", "conv3d")
def conv(
    b: Builder,
    x: Operand,
    weight: Operand,
    bias: Operand,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> str:
    if x.ndim != weight.ndim:
        b.refuse("its input has no batch axis")
    dilations = _each(dilation, x)
    if isinstance(padding, str):
        totals = [d * (k - 1) * (padding == "same") for d, k in zip(dilations, weight.shape[2:], strict=True)]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        pads = _each(padding, x) * 2
    if not fixed(pads):
        b.refuse("its padding depends on a free size")
    return b.op(
        "Conv",
        x,
        weight,
        bias,
        kernel_shape=list(weight.shape[2:]),
        strides=_each(stride, x),
        pads=pads,
        dilations=dilations,
        group=groups,
    )


@rule("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    b: Builder,
    x: Operand,
    weight: Operand,
    bias: Operand,
    stride: Any,
    padding: Any,
    extra: Any,
    groups: int,
    dilation: Any,
) -> str:
    return b.op(
        "ConvTranspose",
        x,
        weight,
        bias,
        kernel_shape=list(weight.shape[2:]),
        strides=_each(stride, x),
        pads=_each(padding, x) * 2,
        output_padding=_each(extra, x),
        dilations=_each(dilation, x),
        group=groups,
    )


@rule("convolution")
def convolution(
    b: Builder,
    x: Operand,
    weight: Operand,
    bias: Operand,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    groups: int,
) -> str:
    if transposed:
        return conv_transpose(b, x, weight, bias, stride, padding, extra, groups, dilation)
    return conv(b, x, weight, bias, stride, padding, dilation, groups)


@rule("linear")
def linear(b: Builder, x: Operand, weight: Operand, bias: Operand) -> str:
    if x.ndim == 2 and weight.ndim == 2:
        return b.op("Gemm", x, weight, bias, transB=1)
    product = b.op("MatMul", x, b.op("Transpose", weight, perm=[1, 0]) if weight.ndim == 2 else weight)
    return product if bias is None else b.op("Add", product, bias)


@rule("embedding")
def embedding(b: Builder, weight: Operand, indices: Operand, padding_index: int, *_: Any) -> str:
    rows = b.node("Gather", [weight, indices], 1, {})
    if padding_index >= 0:
        b.graph.origins[rows.name] = nn.Embedding(
            weight.shape[0], weight.shape[1], padding_index, device="meta"
        )
    return rows.outputs[0]


def _per_channel(b: Builder, x: Operand, vector: Operand) -> str:
    return b.reshape(vector, [x.shape[1]] + [1] * (x.ndim - 2))


def _affine(b: Builder, x: Operand, normalized: str, weight: Operand, bias: Operand) -> str:
    for op, vector in [("Mul", weight), ("Add", bias)]:
        if vector is not None:
            normalized = b.op(op, normalized, _per_channel(b, x, vector))
    return normalized


def _or_filled(vector: Operand, shape: Any, value: float, dtype: torch.dtype) -> Operand:
    return torch.full(list(shape), value, dtype=dtype) if vector is None else vector


@rule("batch_norm")
def batch_norm(
    b: "Translator",
    x: Operand,
    weight: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> str:
    if mean is None:
        axes = b.integers([0, *range(2, x.ndim)])
        centred = b.op("Sub", x, b.op("ReduceMean", x, axes))
        spread = b.op("Add", b.op("ReduceMean", b.op("Mul", centred, centred), axes), b.name(eps, x.dtype))
        return _affine(b, x, b.op("Div", centred, b.op("Sqrt", spread)), weight, bias)
    owner = b.owners.get(id(mean))
    is_module = isinstance(owner, nn.modules.batchnorm._BatchNorm)
    if training and not b.baked and not b.source.in_training:
        b.refuse("it uses the statistics of the batch even in eval mode")
    follows_mode = owner is not None and (b.baked or training or (is_module and owner in b.source.trained))
    statistics = [
        b.constant(tensor, variable=True) if follows_mode else tensor for tensor in (mean, variance)
    ]
    parameters = [_or_filled(weight, mean.shape, 1, mean.dtype), _or_filled(bias, mean.shape, 0, mean.dtype)]
    norm = b.node(
        "BatchNormalization", [x, *parameters, *statistics], 1, {"epsilon": eps, "momentum": 1.0 - momentum}
    )
    if owner is not None and is_module:
        b.graph.origins[norm.name] = owner
    return norm.outputs[0]


RULES["native_batch_norm"] = RULES["_native_batch_norm_legit_functional"] = lambda *args: [batch_norm(*args)]
RULES["_native_batch_norm_legit_no_training"] = lambda *args: [batch_norm(*args[:6], False, *args[6:])]


@rule("layer_norm")
def layer_norm(
    b: Builder, x: Operand, shape: list[int], weight: Operand, bias: Operand, eps: float, *_: Any
) -> str:
    return b.op(
        "LayerNormalization", x, _or_filled(weight, shape, 1, x.dtype), bias, axis=-len(shape), epsilon=eps
    )


RULES["native_layer_norm"] = lambda *args: [layer_norm(*args)]


@rule("group_norm")
def group_norm(
    b: Builder, x: Operand, groups: int, weight: Operand, bias: Operand, eps: float, *_: Any
) -> str:
    unit = [_or_filled(None, [groups], value, x.dtype) for value in (1, 0)]
    normalized = b.op(
        "InstanceNormalization", b.op("Reshape", x, b.integers([0, groups, -1])), *unit, epsilon=eps
    )
    return _affine(b, x, b.reshape(normalized, b.sizes(x)), weight, bias)


@rule("instance_norm")
def instance_norm(
    b: "Translator",
    x: Operand,
    weight: Operand,
    bias: Operand,
    mean: Operand,
    _variance: Operand,
    _own: bool,
    _momentum: float,
    eps: float,
    *_: Any,
) -> str:
    if mean is not None:
        b.refuse("it tracks running statistics")
    parameters = [_or_filled(weight, x.shape[1:2], 1, x.dtype), _or_filled(bias, x.shape[1:2], 0, x.dtype)]
    return b.op("InstanceNormalization", x, *parameters, epsilon=eps)


RULES.update(
    relu6=lambda b, x: b.math("Clip", x, 0, 6),
    log_sigmoid=lambda b, x: b.op("Neg", b.op("Softplus", b.op("Neg", x))),
    gelu=lambda b, x, approximate: b.op("Gelu", x, approximate=approximate),
    silu=lambda b, x: b.op("Mul", x, b.op("Sigmoid", x)),
    hardsigmoid=lambda b, x: b.op("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    leaky_relu=lambda b, x, slope: b.op("LeakyRelu", x, alpha=float(slope)),
    celu=lambda b, x, alpha: b.op("Celu", x, alpha=float(alpha)),
    prelu=lambda b, x, slope: b.op("PRelu", x, b.reshape(slope, [-1] + [1] * (x.ndim - 2))),
)
for _name, _op in [("softmax", "Softmax"), ("log_softmax", "LogSoftmax")]:
    RULES[_name] = RULES[f"_{_name}"] = lambda b, x, axis, _, op=_op: b.math(op, x, axis=axis)


@rule("elu")
def elu(b: Builder, x: Operand, alpha: float, scale: float, input_scale: float) -> str:
    if scale != 1 or input_scale != 1:
        raise Decompose
    return b.op("Elu", x, alpha=float(alpha))


@rule("softplus")
def softplus(b: Builder, x: Operand, beta: float, threshold: float) -> str:
    if threshold < 20:
        raise Decompose
    return b.op("Softplus", x) if beta == 1 else b.math("Div", b.op("Softplus", b.math("Mul", x, beta)), beta)


def _window(
    b: Builder, x: Operand, rank: int, kernel: Any, stride: Any, padding: Any, ceil: bool
) -> dict[str, Any]:
    if x.ndim != rank + 2 or not fixed(kernel):
        b.refuse("its input has no batch axis, or its window depends on a free size")
    return {
        "kernel_shape": _each(kernel, x),
        "strides": _each(stride or kernel, x),
        "pads": _each(padding, x) * 2,
        "ceil_mode": int(ceil),
    }


def _max_pool(
    rank: int, b: Builder, x: Operand, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> str:
    return b.op(
        "MaxPool", x, dilations=_each(dilation, x), **_window(b, x, rank, kernel, stride, padding, ceil)
    )


def _average_pool(
    rank: int,
    b: Builder,
    x: Operand,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil: bool,
    with_padding: bool,
    divisor: int | None = None,
) -> str:
    if divisor is not None:
        b.refuse("it has a divisor of its own")
    window = _window(b, x, rank, kernel, stride, padding, ceil)
    return b.op("AveragePool", x, count_include_pad=int(with_padding and any(window["pads"])), **window)


def _adaptive_pool(kind: str, b: Builder, x: Operand, sizes: list[int]) -> Any:
    axes = range(x.ndim - len(sizes), x.ndim)
    extents = [x.shape[axis] for axis in axes]
    pooled = x
    if axes[0] == 2 and sizes == [1] * len(sizes):
        pooled = b.op(f"Global{kind}Pool", x)
    elif not fixed([*extents, *sizes]):
        b.refuse("its windows depend on a free size")
    elif axes[0] == 2 and all(extent % size == 0 for extent, size in zip(extents, sizes, strict=True)):
        kernel = [extent // size for extent, size in zip(extents, sizes, strict=True)]
        pooled = b.op(f"{kind}Pool", x, kernel_shape=kernel, strides=kernel)
    else:
        for axis, extent, size in zip(axes, extents, sizes, strict=True):
            windows = [
                b.slice(pooled, axis, i * extent // size, math.ceil((i + 1) * extent / size))
                for i in range(size)
            ]
            reduce = "ReduceMax" if kind == "Max" else "ReduceMean"
            pooled = b.op(
                "Concat", *(b.op(reduce, window, b.integers([axis])) for window in windows), axis=axis
            )
    return [pooled] if kind == "Max" else pooled


def _resize(mode: str, b: Builder, x: Operand, sizes: Any, *rest: Any) -> str:
    corners, factors = (False, rest[0]) if mode.startswith("nearest") else rest[:2]
    if sizes is not None and isinstance(factors, float):
        b.refuse("it has both a size and scale factors")
    attributes: dict[str, Any] = {"mode": mode.partition("-")[0]}
    attributes["coordinate_transformation_mode"] = (
        "align_corners" if corners else "asymmetric" if mode == "nearest" else "half_pixel"
    )
    if mode.startswith("nearest"):
        attributes["nearest_mode"] = "floor" if mode == "nearest" else "round_prefer_ceil"
    if sizes is None:
        return b.op("Resize", x, None, torch.tensor([1.0, 1.0, *factors]), **attributes)
    return b.op("Resize", x, None, None, b.integers([b.size(x, 0), b.size(x, 1), *sizes]), **attributes)


for _rank, _linear in enumerate(["linear", "bilinear", "trilinear"], 1):
    RULES[f"max_pool{_rank}d"] = functools.partial(_max_pool, _rank)
    RULES[f"max_pool{_rank}d_with_indices"] = lambda *args, rank=_rank: [_max_pool(rank, *args)]
    RULES[f"avg_pool{_rank}d"] = functools.partial(_average_pool, _rank)
    RULES[f"adaptive_avg_pool{_rank}d"] = RULES[f"_adaptive_avg_pool{_rank}d"] = functools.partial(
        _adaptive_pool, "Average"
    )
    RULES[f"adaptive_max_pool{_rank}d"] = functools.partial(_adaptive_pool, "Max")
    RULES[f"upsample_nearest{_rank}d"] = functools.partial(_resize, "nearest")
    RULES[f"_upsample_nearest_exact{_rank}d"] = functools.partial(_resize, "nearest-exact")
    RULES[f"upsample_{_linear}{_rank}d"] = functools.partial(_resize, "linear")
RULES["upsample_bicubic2d"] = functools.partial(_resize, "cubic")


@rule("grid_sampler", "grid_sampler_2d")
def grid_sample(b: Builder, x: Operand, grid: Operand, mode: int, padding: int, corners: bool) -> str:
    return b.op(
        "GridSample",
        x,
        grid,
        mode=["linear", "nearest", "cubic"][mode],
        padding_mode=["zeros", "border", "reflection"][padding],
        align_corners=int(corners),
    )


def _require_training(b: "Translator") -> None:
    if not b.baked and not (b.source.in_training and b.reads_mode()):
        b.refuse("it is random even in eval mode")


def _dropout(kind: Any, b: "Translator", x: Operand, rate: float, training: bool | None) -> Operand:
    module = b.current_module()
    if module in b.source.noise and module is not None:
        return b.in_training_only(x, module)
    if rate == 0 or not (training or b.baked):
        return x
    _require_training(b)
    return b.in_training_only(x, kind(rate))


RULES["dropout"] = functools.partial(_dropout, nn.Dropout)
RULES["native_dropout"] = lambda *args: [_dropout(nn.Dropout, *args)]
RULES["alpha_dropout"] = functools.partial(_dropout, nn.AlphaDropout)
RULES["feature_alpha_dropout"] = functools.partial(_dropout, nn.FeatureAlphaDropout)
RULES["feature_dropout"] = lambda b, x, *args: _dropout(
    {3: nn.Dropout1d, 5: nn.Dropout3d}.get(x.ndim, nn.Dropout2d), b, x, *args
)


@dataclass(frozen=True)
class Mask:
    """Random zeros and ones, as stochastic depth draws them, on their way to a multiplication."""

    kept: float
    varies: tuple[bool, ...]
    divisor: float = 1.0

    def divided(self, b: Builder, divisor: Operand) -> "Mask":
        if not isinstance(divisor, float):
            b.refuse("it computes with random numbers")
        return replace(self, divisor=self.divisor * divisor)

    def applied(self, b: Builder, x: Operand) -> str:
        if not isinstance(x, Value) or x.ndim != len(self.varies):
            b.refuse("it computes with random numbers")
        return b.in_training_only(x, DropMask(self.kept, self.varies, self.divisor))


@rule("bernoulli")
def bernoulli(b: "Translator", like: Operand, kept: Any = None, **_: Any) -> Mask:
    _require_training(b)
    if not isinstance(kept, float):
        b.refuse("its probabilities are computed")
    return Mask(kept, tuple(not (isinstance(size, int) and size == 1) for size in like.shape))


@rule("scaled_dot_product_attention")
def attention(
    b: "Translator",
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand,
    rate: float,
    causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> str:
    if enable_gqa and q.shape[-3] != k.shape[-3]:
        heads = torch.arange(q.shape[-3]) // (q.shape[-3] // k.shape[-3])
        k, v = (b.op("Gather", x, heads, axis=q.ndim - 3) for x in (k, v))
    keys = b.op("Transpose", k, perm=[*range(q.ndim - 2), q.ndim - 1, q.ndim - 2])
    scores = b.math("Mul", b.op("MatMul", q, keys), q.shape[-1] ** -0.5 if scale is None else scale)
    lowest = b.name(torch.finfo(q.dtype).min, q.dtype)
    attends = None
    if causal:
        shape = b.op("Shape", scores, start=-2)
        scores = b.op("Add", scores, b.op("Trilu", b.op("Expand", lowest, shape), 1, upper=1))
    elif mask is not None:
        is_boolean = mask.dtype == torch.bool
        # PyTorch gives zeros to a row that is wholly masked, as padding may be.
        if is_boolean or b.name(mask) in b.from_inputs:
            allowed = mask if is_boolean else b.op("Greater", mask, b.name(-math.inf, mask.dtype))
            attends = b.op("ReduceMax", b.op("Cast", allowed, to=onnx_dtype(q.dtype)), b.integers([-1]))
            mask = b.op("Where", allowed, b.name(0 if is_boolean else mask, q.dtype), lowest)
        scores = b.op("Add", scores, mask)
    weights = b.op("Softmax", scores, axis=-1)
    if rate:
        _require_training(b)
        weights = b.in_training_only(weights, nn.Dropout(rate))
    result = b.op("MatMul", weights, v)
    return result if attends is None else b.op("Mul", result, attends)


@rule("_symbolic")
def onnx_operator(b: Builder, inputs: list[Operand], op: str, *_: Any, **named: Any) -> str:
    """A quantizer of a module that Planish made."""
    if op not in ("QuantizeLinear", "DequantizeLinear"):
        b.refuse("it only has a meaning to PyTorch's own exporter")
    if op == "QuantizeLinear" and inputs[0].dtype != torch.float32:
        raise UnsupportedError(
            f"a quantized module cannot be exported in {inputs[0].dtype}; call its float()"
        )
    return b.op(op, *inputs, axis=next(iter(named["attr_ints"]), None))
