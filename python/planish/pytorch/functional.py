"""What raised modules call where PyTorch has no function or module of its own."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from .quantizers import WeightFakeQuantize, export_form, outside_the_trace

Layer = nn.Linear | nn.modules.conv._ConvNd


class Detach(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.detach()


class DropMask(nn.Module):
    """Stochastic depth: in training, multiplies by zeros and ones that vary along some axes only."""

    def __init__(self, kept: float, varies: tuple[bool, ...], divisor: float) -> None:
        super().__init__()
        self.kept, self.varies, self.divisor = kept, varies, divisor

    def extra_repr(self) -> str:
        return f"kept={self.kept:g}"

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return x
        shape = [size if varies else 1 for size, varies in zip(x.shape, self.varies, strict=True)]
        return x * x.new_empty(shape).bernoulli_(self.kept).div_(self.divisor)


def _apply(layer: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if isinstance(layer, nn.Linear):
        return functional.linear(x, weight, bias)
    if not layer.transposed:
        result: torch.Tensor = layer._conv_forward(x, weight, bias)
    else:
        transposed = getattr(functional, f"conv_transpose{len(layer.stride)}d")
        result = transposed(
            x, weight, bias, layer.stride, layer.padding, layer.output_padding, layer.groups, layer.dilation
        )
    return result


def _gain(norm: Any, weight: torch.Tensor, axis: int) -> torch.Tensor:
    gain: torch.Tensor = torch.sqrt(norm.running_var + norm.eps)
    gain = gain.reciprocal() if norm.weight is None else norm.weight / gain
    return gain.reshape([-1 if other == axis else 1 for other in range(weight.dim())])


def folded(
    norm: Any, weight: torch.Tensor, bias: torch.Tensor | None, axis: int
) -> tuple[torch.Tensor, torch.Tensor]:
    gain = _gain(norm, weight, axis)
    shift = (-norm.running_mean if bias is None else bias - norm.running_mean) * gain.flatten()
    return weight * gain, shift if norm.bias is None else shift + norm.bias


def run_layer(
    layer: Layer,
    x: torch.Tensor,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    quantizer: WeightFakeQuantize | None = None,
    norm: Any = None,
) -> torch.Tensor:
    """A layer with its weights rounded, and then `norm`. `weight` and `bias` are given if they are computed.

    The target rounds weights that have the BatchNorm folded in. While that uses the statistics of each batch,
    the weights are rounded as if folded with the running ones, and it is applied as usual.
    """
    weight = layer.weight if weight is None else weight
    bias = layer.bias if bias is None else bias
    if quantizer is None:
        return _apply(layer, x, weight, bias)
    if norm is not None and norm.training:
        with torch.no_grad():
            gain = _gain(norm, weight, quantizer.axis)
            # A BatchNorm may start from a weight of zero, and has to see its input to get away from there.
            gain = torch.where(gain.abs() < 1e-8, 1e-8, gain)
        normalized: torch.Tensor = norm(_apply(layer, x, quantizer(weight, gain), bias))
        return normalized
    with outside_the_trace():
        if norm is not None:
            weight, bias = folded(norm, weight, bias, quantizer.axis)
    if not export_form():
        return _apply(layer, x, quantizer(weight), bias)
    if isinstance(layer, nn.Linear) and x.dim() != 2:
        # Runtimes want the DQ right before the MatMul, with no Transpose between them.
        product = torch.matmul(x, quantizer.as_operators(weight, transposed=True))
        return product if bias is None else product + bias
    return _apply(layer, x, quantizer.as_operators(weight), bias)


def gather(x: torch.Tensor, axis: int, indices: torch.Tensor) -> torch.Tensor:
    before: Any = (slice(None),) * axis
    return x[(*before, indices)]


def gather_elements(x: torch.Tensor, axis: int, indices: torch.Tensor) -> torch.Tensor:
    return torch.gather(x, axis, torch.where(indices < 0, indices + x.shape[axis], indices))


def expand(x: torch.Tensor, sizes: list[int]) -> torch.Tensor:
    """In ONNX, a size of 1 keeps the tensor's own."""
    added = len(sizes) - x.dim()
    kept = [
        -1 if axis >= added and isinstance(size, int) and size == 1 else size
        for axis, size in enumerate(sizes)
    ]
    return x.expand([-1] * -added + kept)


def reversed_slice(x: torch.Tensor, axis: int, start: int, end: int, step: int) -> torch.Tensor:
    """PyTorch has no negative steps. Position p of an axis is position -1 - p of its mirror image."""
    return x.flip(axis)[(*[slice(None)] * axis, slice(-1 - start, -1 - end, -step))]
