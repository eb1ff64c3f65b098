"""Watches a module while the user's loop runs it."""

import math
import random
from collections.abc import Sequence

import torch
from torch import nn

from .. import _core
from .calling import Port

_KEYS = 1 << 16


class Observer(nn.Module):
    """Hands a tensor on, and counts its values into the core's histogram."""

    def __init__(self, tensor: str) -> None:
        super().__init__()
        self.tensor = tensor
        self.histogram = _core.Histogram()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # In the order of memory, so that any dense layout is read in place.
        values = (
            x.detach()
            .permute(sorted(range(x.dim()), key=x.stride, reverse=True))
            .reshape(-1)
            .float()
            .contiguous()
        )
        if values.numel() and not (
            self.histogram.add(values.numpy()) if values.is_cpu else self.count_in_place(values)
        ):
            raise _core.Error(
                f"tensor '{self.tensor}' holds NaN or infinity in calibration, so it has no range to quantize"
            )
        return x

    def count_in_place(self, values: torch.Tensor) -> bool:
        """On an accelerator, only the counts travel: one for each value of a float's top 16 bits."""
        keys = torch.where(values == 0, _KEYS, values.view(torch.int32) >> 16 & _KEYS - 1)
        counts = torch.bincount(keys, minlength=_KEYS + 1).cpu()
        low, high = torch.stack(values.aminmax()).tolist()
        self.histogram.merge(counts[:_KEYS].numpy(), int(counts[_KEYS]), low, high)
        return math.isfinite(low) and math.isfinite(high)


class Reservoir:
    """A seeded, even draw from the samples that a module is called on, as feeds for the core."""

    def __init__(self, ports: Sequence[Port], size: int) -> None:
        self.batched = [port.shape[:1] == ["batch"] for port in ports]
        self.size = size
        self.calls = 0
        self.seen = 0
        self.feeds: list[list[torch.Tensor]] = []
        self.random = random.Random(0)

    def add(self, _module: nn.Module, _args: object, tensors: list[torch.Tensor]) -> None:
        """A forward hook for the module's `inputs`."""
        self.calls += 1
        pairs = list(zip(tensors, self.batched, strict=True))
        for row in range(max([len(tensor) for tensor, batched in pairs if batched], default=1)):
            self.seen += 1
            place = len(self.feeds) if len(self.feeds) < self.size else self.random.randrange(self.seen)
            if place < self.size:
                rows = [tensor[row % len(tensor)][None] if batched else tensor for tensor, batched in pairs]
                self.feeds[place : place + 1] = [[tensor.detach().to("cpu", copy=True) for tensor in rows]]
