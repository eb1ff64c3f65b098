"""ONNX's layers without weights to round, as PyTorch's modules."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from .graph import Node
from .onnx_shapes import padded
from .scope import RULES, Scope, rule

_ACTIVATIONS: dict[str, Callable[[dict[str, Any]], nn.Module]] = {
    "Relu": lambda _: nn.ReLU(),
    "Sigmoid": lambda _: nn.Sigmoid(),
    "Tanh": lambda _: nn.Tanh(),
    "HardSwish": lambda _: nn.Hardswish(),
    "Mish": lambda _: nn.Mish(),
    "Selu": lambda _: nn.SELU(),
    "Softplus": lambda _: nn.Softplus(),
    "Softsign": lambda _: nn.Softsign(),
    "LeakyRelu": lambda given: nn.LeakyReLU(given.get("alpha", 0.01)),
    "Elu": lambda given: nn.ELU(given.get("alpha", 1.0)),
    "Celu": lambda given: nn.CELU(given.get("alpha", 1.0)),
    "Gelu": lambda given: nn.GELU(given.get("approximate", "none")),
}
RULES.update(
    {op: lambda s, node: s.apply("act", _ACTIVATIONS[node.op](node.attributes), node) for op in _ACTIVATIONS}
)
RULES["Softmax"] = lambda s, node: s.apply("softmax", nn.Softmax(node.attributes.get("axis", -1)), node)
RULES["LogSoftmax"] = lambda s, node: s.apply("softmax", nn.LogSoftmax(node.attributes.get("axis", -1)), node)


@rule("Clip")
def clip(s: Scope, node: Node) -> Any:
    low, high = (s.operand(node, index) for index in (1, 2))
    if isinstance(low, float) and isinstance(high, float) and low < high:
        return s.apply("act", nn.ReLU6() if (low, high) == (0, 6) else nn.Hardtanh(low, high), node)
    x = s.tensor(node, 0)
    x = x if low is None else s.call(torch.clamp, x, min=low)
    return x if high is None else s.call(torch.clamp, x, max=high)


@rule("HardSigmoid")
def hard_sigmoid(s: Scope, node: Node) -> Any:
    alpha, beta = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    if math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5:
        return s.apply("act", nn.Hardsigmoid(), node)
    return s.call(torch.clamp, s.tensor(node, 0) * alpha + beta, 0, 1)


@rule("PRelu")
def prelu(s: Scope, node: Node) -> Any:
    x = s.tensor(node, 0)
    return s.call(torch.where, x > 0, x, x * s.tensor(node, 1))


@rule("Dropout")
def dropout(s: Scope, node: Node) -> Any:
    origin = s.graph.origins.get(node.name)
    if origin is None:
        s.refuse(node, "its mask is used, or it drops elements even in inference")
    name = s.add("dropout", origin, node)
    s.record.origins[node.name] = s.prefix + name
    return s.run(name, s.tensor(node, 0))


def _holding(
    s: Scope, node: Node, name: str, module: nn.Module, attributes: list[str], first: int = 1
) -> None:
    for index, attribute in enumerate(attributes, first):
        setattr(module, attribute, s.parameter(node, index))
        if node.has_input(index):
            s.bind(node, index, f"{name}.{attribute}")


def _are_constants(s: Scope, node: Node) -> bool:
    return all(
        s.constant(node, index) is not None for index in range(1, len(node.inputs)) if node.has_input(index)
    )


def _is_neutral(s: Scope, node: Node) -> bool:
    """Whether a normalization's scale and bias are only there because ONNX wants them."""
    constants = [(s.constant(node, index), 2 - index) for index in (1, 2) if node.has_input(index)]
    return not any(s.is_variable(node, i) for i in (1, 2)) and all(
        c is not None and bool((c == n).all()) for c, n in constants
    )


def batch_norm_module(s: Scope, node: Node) -> str:
    """Adds the child, and returns its name."""
    mean, variance = s.constant(node, 3), s.constant(node, 4)
    if (
        mean is None
        or variance is None
        or not _are_constants(s, node)
        or node.attributes.get("training_mode")
    ):
        s.refuse(node, "its parameters or statistics are computed")
    origin = s.graph.origins.get(node.name)
    kind = {4: nn.BatchNorm2d, 5: nn.BatchNorm3d}.get(len(s.shape(node)), nn.BatchNorm1d)
    affine = not _is_neutral(s, node)
    norm: Any = origin
    if type(origin) not in (kind, nn.SyncBatchNorm):
        momentum = getattr(origin, "momentum", round(1 - node.attributes.get("momentum", 0.9), 7))
        norm = (nn.SyncBatchNorm if isinstance(origin, nn.SyncBatchNorm) else kind)(
            len(mean), node.attributes.get("epsilon", 1e-5), momentum, affine
        )
        norm.num_batches_tracked = getattr(origin, "num_batches_tracked", norm.num_batches_tracked).to(
            s.graph.device
        )
    name = s.add("bn", norm, node)
    if affine:
        _holding(s, node, name, norm, ["weight", "bias"])
    for index, attribute, statistic in [(3, "running_mean", mean), (4, "running_var", variance)]:
        setattr(norm, attribute, statistic.to(s.graph.device))
        s.bind(node, index, f"{name}.{attribute}")
    s.record.origins[node.name] = s.prefix + name
    if not s.is_variable(node, 3):
        s.frozen_norms.add(s.prefix + name)
    return name


RULES["BatchNormalization"] = lambda s, node: s.run(batch_norm_module(s, node), s.tensor(node, 0))


@rule("LayerNormalization")
def layer_norm(s: Scope, node: Node) -> Any:
    shape: Any = s.shape(node)[node.attributes.get("axis", -1) :]
    eps = node.attributes.get("epsilon", 1e-5)
    if not all(isinstance(size, int) for size in shape):
        shape = s.shape(node, 1)
    if _is_neutral(s, node):
        return s.apply("norm", nn.LayerNorm(shape, eps, elementwise_affine=False), node)
    if not _are_constants(s, node) or any(s.shape(node, i) != shape for i in (1, 2) if node.has_input(i)):
        scaled = s.call(torch.layer_norm, s.tensor(node, 0), shape, None, None, eps) * s.tensor(node, 1)
        return scaled + s.tensor(node, 2) if node.has_input(2) else scaled
    norm = nn.LayerNorm(shape, eps, device="meta")
    name = s.add("norm", norm, node)
    _holding(s, node, name, norm, ["weight", "bias"])
    return s.run(name, s.tensor(node, 0))


@rule("InstanceNormalization", "GroupNormalization")
def group_norm(s: Scope, node: Node) -> Any:
    groups = node.attributes.get("num_groups") or s.size_of(node, 1)
    parameters = [None, None] if _is_neutral(s, node) else [s.tensor(node, 1), s.tensor(node, 2)]
    return s.call(
        torch.group_norm, s.tensor(node, 0), groups, *parameters, node.attributes.get("epsilon", 1e-5)
    )


def explicit_pads(s: Scope, node: Node, kernel: list[int]) -> list[int]:
    mode = node.attributes.get("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return list(node.attributes.get("pads", [0, 0] * len(kernel)))
    ones = [1] * len(kernel)
    totals = []
    for size, taps, stride, dilation in zip(
        s.shape(node)[2:],
        kernel,
        node.attributes.get("strides", ones),
        node.attributes.get("dilations", ones),
        strict=True,
    ):
        if node.op == "ConvTranspose" or (stride > 1 and not isinstance(size, int)):
            s.refuse(node, "its automatic padding depends on sizes")
        totals.append(max(0, (taps - 1) * dilation - ((size - 1) % stride if isinstance(size, int) else 0)))
    halves = [[total // 2 for total in totals], [total - total // 2 for total in totals]]
    return halves[0] + halves[1] if mode == "SAME_UPPER" else halves[1] + halves[0]


@rule("MaxPool", "AveragePool")
def pool(s: Scope, node: Node) -> Any:
    kernel, given = node.attributes["kernel_shape"], node.attributes
    rank, pads, x = len(kernel), explicit_pads(s, node, kernel), s.tensor(node, 0)
    dilations = given.get("dilations", [1] * rank)
    is_max, with_padding = node.op == "MaxPool", bool(given.get("count_include_pad"))
    is_native = pads[:rank] == pads[rank:] and all(
        2 * pad <= taps for pad, taps in zip(pads, kernel, strict=False)
    )
    if not is_max and max(dilations) > 1:
        s.refuse(node, "it is dilated")
    options = {
        "kernel_size": tuple(kernel),
        "stride": tuple(given.get("strides", [1] * rank)),
        "ceil_mode": bool(given.get("ceil_mode")),
    }
    options["padding"] = tuple(pads[:rank]) if is_native else 0
    if is_max:
        name = s.add("maxpool", getattr(nn, f"MaxPool{rank}d")(dilation=tuple(dilations), **options), node)
        return s.run(name, x if is_native else padded(s, x, pads, value=-math.inf))
    name = s.add("pool", getattr(nn, f"AvgPool{rank}d")(count_include_pad=with_padding, **options), node)
    if is_native or with_padding:
        return s.run(name, x if is_native else padded(s, x, pads))
    return s.run(name, padded(s, x, pads)) / s.run(name, padded(s, s.call(torch.ones_like, x), pads))


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(s: Scope, node: Node) -> Any:
    kind = "Avg" if node.op == "GlobalAveragePool" else "Max"
    return s.apply("pool", getattr(nn, f"Adaptive{kind}Pool{len(s.shape(node)) - 2}d")(1), node)


_NEAREST_MODES = {("asymmetric", "floor"): "nearest", ("half_pixel", "round_prefer_ceil"): "nearest-exact"}


@rule("Resize")
def resize(s: Scope, node: Node) -> Any:
    given, rank = node.attributes, len(s.shape(node))
    mode, coordinates = (
        given.get("mode", "nearest"),
        given.get("coordinate_transformation_mode", "half_pixel").removeprefix("pytorch_"),
    )
    factors = s.constant(node, 2)
    listed = factors.tolist() if factors is not None and factors.numel() else None
    options: dict[str, Any] = (
        {"scale_factor": listed[2:]} if listed else {"size": s.integers(node, 3, [])[2:]}
    )
    keeps_channels = s.graph.types[node.outputs[0]].shape is None or (listed or [1, 1])[:2] == [1, 1]
    if mode == "nearest":
        rounding = given.get("nearest_mode", "round_prefer_floor")
        # Whole factors leave no ties to round.
        is_plain = (
            listed
            and all(factor.is_integer() for factor in listed)
            and coordinates == "half_pixel"
            and rounding.startswith("round")
        )
        options["mode"] = "nearest" if is_plain else _NEAREST_MODES.get((coordinates, rounding))
    elif coordinates in ("half_pixel", "align_corners") and given.get("cubic_coeff_a", -0.75) == -0.75:
        options["mode"] = "bicubic" if mode == "cubic" else ["linear", "bilinear", "trilinear"][rank - 3]
        options["align_corners"] = coordinates == "align_corners"
    if (
        not options.get("mode")
        or not keeps_channels
        or options.get("size") == []
        or any(given.get(key) for key in ("axes", "antialias", "exclude_outside"))
    ):
        s.refuse(node, f"interpolate has no {mode} mode with {coordinates} coordinates and these settings")
    return s.call(functional.interpolate, s.tensor(node, 0), **options)


@rule("GridSample")
def grid_sample(s: Scope, node: Node) -> Any:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(
        given := node.attributes.get("mode", "linear"), given
    )
    options = node.attributes.get("padding_mode", "zeros"), bool(node.attributes.get("align_corners"))
    return s.call(functional.grid_sample, s.tensor(node, 0), s.tensor(node, 1), mode, *options)
