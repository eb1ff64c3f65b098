"""Fake quantization: the arithmetic of ONNX's QuantizeLinear and DequantizeLinear, with gradients."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn
from torch.jit._trace import is_tracing

from .. import _core

SMALLEST_SCALE = 1e-12
_LARGEST_IDLE_SCALE = 1e-9
_capturing = ContextVar("capturing", default=False)


@contextlib.contextmanager
def as_onnx_operators() -> Iterator[None]:
    """Makes quantizers show themselves to Planish's own capture as they do to PyTorch's exporter."""
    token = _capturing.set(True)
    try:
        yield
    finally:
        _capturing.reset(token)


def export_form() -> bool:
    return torch.onnx.is_in_onnx_export() or (torch.compiler.is_exporting() and _capturing.get())


@contextlib.contextmanager
def outside_the_trace() -> Iterator[None]:
    """What the tracing exporter does not see computed, it writes as a constant."""
    if not (is_tracing() and torch.onnx.is_in_onnx_export()):
        yield
        return
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        with torch.no_grad():
            yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


class _Round(torch.autograd.Function):
    """x to the nearest multiple of `step` from `low` to `high` steps. The gradient passes where nothing
    clips.

    That for the step is the one of Learned Step Size Quantization (Esser et al., 2020).
    """

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, step: torch.Tensor, low: Any, high: Any, may_clip: bool
    ) -> torch.Tensor:
        steps = x.float() / step
        ctx.bounds = None
        if not (ctx.needs_input_grad[1] or (may_clip and ctx.needs_input_grad[0])):
            ctx.save_for_backward(None, None)
            codes = steps.round_().clamp_(low, high) if may_clip else steps.round_()
            return codes.mul_(step).to(x.dtype)
        if not ctx.needs_input_grad[1] and x.is_cpu and step.dim() == 0 and not torch.compiler.is_compiling():
            # Reading the bounds as numbers is free here, and then x itself can stand for a mask.
            low, high, size = float(low), float(high), float(step)
            ctx.bounds = (low - 0.5) * size, (high + 0.5) * size
            ctx.save_for_backward(x)
            return steps.round_().clamp_(low, high).mul_(step).to(x.dtype)
        nearest = steps.round() if ctx.needs_input_grad[1] else steps.round_()
        codes = nearest.clamp(low, high)
        inside = codes == nearest
        ctx.step_shape = step.shape
        ctx.save_for_backward(
            inside, torch.where(inside, codes - steps, codes) if ctx.needs_input_grad[1] else None
        )
        return codes.mul_(step).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if ctx.bounds:
            return torch.ops.aten.hardtanh_backward(gradient, *ctx.saved_tensors, *ctx.bounds), *[None] * 4
        inside, by_step = ctx.saved_tensors
        for_step = None if by_step is None else (gradient * by_step).sum_to_size(ctx.step_shape)
        return gradient if inside is None else torch.where(inside, gradient, 0), for_step, None, None, None


class _TracedPair(torch.autograd.Function):
    """A Q and a DQ for the tracing exporter, which also runs them."""

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor, axis: int | None
    ) -> torch.Tensor:
        shape = [-1 if other == axis else 1 for other in range(x.dim())]
        step, zero, codes = (
            scale.reshape(shape),
            zero_point.reshape(shape).float(),
            torch.iinfo(zero_point.dtype),
        )
        return (x / step).round().clamp(codes.min - zero, codes.max - zero) * step

    @staticmethod
    def symbolic(graph: Any, x: Any, scale: Any, zero_point: Any, axis: int | None) -> Any:
        attributes = {} if axis is None else {"axis_i": axis}
        codes = graph.op("QuantizeLinear", x, scale, zero_point, **attributes)
        return graph.op("DequantizeLinear", codes, scale, zero_point, **attributes).setType(x.type())


def _onnx_pair(
    x: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor, axis: int | None
) -> torch.Tensor:
    if is_tracing():
        traced: torch.Tensor = _TracedPair.apply(x, scale, zero_point, axis)
        return traced
    attributes: dict[str, Any] = {} if axis is None else {"axis": axis}
    codes = torch.onnx.ops.symbolic(
        "QuantizeLinear", [x, scale, zero_point], attributes, dtype=zero_point.dtype, shape=x.shape
    )
    return torch.onnx.ops.symbolic(
        "DequantizeLinear", [codes, scale, zero_point], attributes, dtype=x.dtype, shape=x.shape
    )


class Quantizer(nn.Module):
    """value = scale * (code - zero_point), for codes from `quant_min` to `quant_max`."""

    base_scale: torch.Tensor
    zero_point: torch.Tensor
    learning: torch.Tensor

    def __init__(
        self, scale: torch.Tensor, zero_point: torch.Tensor, codes: tuple[int, int], learn_scale: bool
    ) -> None:
        super().__init__()
        self.quant_min, self.quant_max = codes
        self.register_buffer("base_scale", scale)
        self.register_buffer("zero_point", zero_point)
        # A logarithm keeps the scale positive, and gives every scale the same learning rate whatever its
        # size.
        self.log_factor = nn.Parameter(torch.zeros_like(scale)) if learn_scale else None
        if learn_scale:
            self.register_buffer("learning", torch.ones(()))

    @property
    def scale(self) -> torch.Tensor:
        """As it is exported."""
        if self.log_factor is None:
            return self.base_scale.float()
        return self.base_scale.float() * (self.log_factor.float() * self.learning).exp()

    def freeze(self, frozen: bool = True) -> None:
        """A learned scale stays in the computation, with no effect, so DistributedDataParallel still finds
        it.
        """
        if self.log_factor is not None:
            with torch.no_grad():
                self.base_scale.copy_(self.scale)
                self.log_factor.zero_()
                self.learning.fill_(not frozen)

    def extra_repr(self) -> str:
        granularity = "channel" if self.base_scale.dim() else "tensor"
        return f"codes {self.quant_min} to {self.quant_max}, per {granularity}"

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """Scales move with the module, but half precision could not hold them."""
        return super()._apply(
            lambda tensor: tensor.to(fn(tensor).device) if fn(tensor).dtype != tensor.dtype else fn(tensor),
            recurse,
        )

    def _limits(self, shape: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        zero = self.zero_point.float().reshape(shape)
        return self.quant_min - zero, self.quant_max - zero


class QuantStub(Quantizer):
    """Rounds an activation, with one scale and zero point for the whole tensor."""

    def __init__(self, tensor: str, encoding: _core.Encoding, signed: bool, learn_scale: bool) -> None:
        offset = 128 * signed
        zero_point = torch.tensor(encoding.zero_point - offset, dtype=torch.int8 if signed else torch.uint8)
        super().__init__(
            torch.tensor(encoding.scale),
            zero_point,
            (encoding.first - offset, encoding.last - offset),
            learn_scale,
        )
        self.tensor = tensor
        """The tensor's name in the file that `planish.export` writes."""

    def encoding(self) -> _core.Encoding:
        offset = 128 * self.zero_point.is_signed()
        return _core.Encoding(
            self.scale.item(), int(self.zero_point) + offset, self.quant_min + offset, self.quant_max + offset
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not export_form():
            rounded: torch.Tensor = _Round.apply(x, self.scale, *self._limits([]), True)
            return rounded
        with outside_the_trace():
            scale, zero_point = self.scale.clone(), self.zero_point.clone()
            bounds = [limit * scale for limit in self._limits([])]
        return _onnx_pair(
            x if self.quant_max - self.quant_min == 255 else x.clamp(*bounds), scale, zero_point, None
        )


class WeightFakeQuantize(Quantizer):
    """Rounds a layer's weights, with the BatchNorm after it folded in.

    In training the scales follow the largest weights, unless they are learned or frozen.
    """

    idle: torch.Tensor | None

    def __init__(self, grid: _core.WeightGrid, axis: int, learn_scale: bool) -> None:
        scale = torch.tensor(grid.scales if grid.per_channel else grid.scales[0])
        super().__init__(
            scale,
            torch.full_like(scale, grid.zero_point, dtype=torch.int8),
            (-grid.limit, grid.limit),
            learn_scale,
        )
        self.axis = axis
        self.frozen = False
        self.register_buffer("idle", self._idle_channels(), persistent=False)

    def _idle_channels(self) -> torch.Tensor | None:
        """Those with zeros for weights, as with a BatchNorm that starts at zero, have no scale to keep."""
        idle = self.base_scale < _LARGEST_IDLE_SCALE
        return idle if idle.any() else None

    def freeze(self, frozen: bool = True) -> None:
        super().freeze(frozen)
        self.frozen = frozen
        self.idle = self._idle_channels()

    def grid(self) -> _core.WeightGrid:
        scale = self.scale
        return _core.WeightGrid(
            scale.flatten().tolist(), scale.dim() > 0, int(self.zero_point.flatten()[0]), self.quant_max
        )

    @torch.no_grad()
    def _follow(self, weight: torch.Tensor, gain: torch.Tensor | None, only: torch.Tensor | None) -> None:
        channels = weight.movedim(self.axis, 0).flatten(1)
        ends = torch.stack([channels.amin(1), channels.amax(1)]).float() * (
            1 if gain is None else gain.flatten()
        )
        low, high = self._limits([-1])
        scale = torch.maximum(ends.amin(0) / low, ends.amax(0) / high).clamp_min(SMALLEST_SCALE)
        scale = scale if self.base_scale.dim() else scale.max()
        self.base_scale.copy_(scale if only is None else torch.where(only, scale, self.base_scale))

    def forward(self, weight: torch.Tensor, gain: torch.Tensor | None = None) -> torch.Tensor:
        """With `gain`, as `weight * gain` would be rounded, divided by it again."""
        follows = self.training and not self.frozen and self.log_factor is None
        if follows or (self.training and self.idle is not None):
            self._follow(weight, gain, None if follows else self.idle)
        shape = [-1 if axis == self.axis else 1 for axis in range(weight.dim())]
        step = self.scale.reshape(shape)
        rounded: torch.Tensor = _Round.apply(
            weight, step if gain is None else step / gain, *self._limits(shape), not follows
        )
        return rounded

    def as_operators(self, weight: torch.Tensor, transposed: bool = False) -> torch.Tensor:
        """A Q and a DQ, for an exporter."""
        with outside_the_trace():
            scale, zero_point = self.scale.clone(), self.zero_point.clone()
            shape = [-1 if axis == self.axis else 1 for axis in range(weight.dim())]
            # The Q itself only stops at the ends of int8.
            weight = weight.clamp(*(limit * scale.reshape(shape) for limit in self._limits(shape)))
            weight = weight.t().contiguous() if transposed else weight
        return _onnx_pair(
            weight, scale, zero_point, (1 - self.axis if transposed else self.axis) if scale.dim() else None
        )
