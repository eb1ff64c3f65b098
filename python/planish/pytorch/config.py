"""What `quantize` is told."""

import enum
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TypeAlias

from torch import nn

from .._core import UsageError

Skipped: TypeAlias = Collection[nn.Module | type[nn.Module]]


class Precision(enum.Enum):
    """Integers of fewer than 8 bits are stored and computed as INT8, with fewer codes in use."""

    INT8 = 8
    INT4 = 4


@dataclass(frozen=True)
class TensorQuantConfig:
    """How activations or weights are rounded. What is left at None is the target's choice."""

    precision: Precision | None = None
    symmetric: bool | None = None
    per_channel: bool | None = None
    """For weights; an activation has one scale."""
    n_bits: int | None = None
    """From 2 to 8, in the place of `precision`."""
    learn_scale: bool = False
    """Makes the scales parameters, which training adjusts."""

    def __post_init__(self) -> None:
        if self.precision is not None and not isinstance(self.precision, Precision):
            raise TypeError(f"precision must be a Precision, not {self.precision!r}; give a width as n_bits=")
        if self.precision and self.n_bits not in (None, self.precision.value):
            raise UsageError(f"n_bits={self.n_bits} contradicts {self.precision}")

    @property
    def bits(self) -> int:
        return self.precision.value if self.precision else 8 if self.n_bits is None else self.n_bits


@dataclass(frozen=True)
class ModulesToSkip:
    """Modules of the fused graph, or classes of them. A module stands for all that is inside it."""

    stub: Skipped = ()
    """Their inputs stay floats."""
    weight: Skipped = ()
    """Their weights do."""
    smooth: Skipped = ()
    """Their channels are neither smoothed nor equalized."""


@dataclass(frozen=True)
class QuantConfig:
    activation: TensorQuantConfig = field(default_factory=TensorQuantConfig)
    weight: TensorQuantConfig = field(default_factory=TensorQuantConfig)
    skip: ModulesToSkip = field(default_factory=ModulesToSkip)
    method: str = "mse"
    """How the ranges of activations are chosen: "mse", "minmax", "percentile" or "entropy"."""
    percentile: float = 99.999
    recovery: str = "auto"
    """"auto", "none", or some of "equalize,smooth,clip,round,bias"."""
    samples: int = 128
    """How many of the calibration samples accuracy recovery keeps and works with."""
    processor: str = "any"
    """For ONNX Runtime: "any", "x86-avx2", "x86-vnni" or "arm"."""

    def settings(self) -> dict[str, str]:
        """As the core reads them."""
        if self.activation.per_channel:
            raise UsageError(
                "the targets have one scale for an activation, so per_channel is for weights only"
            )
        plain = {
            name: str(getattr(self, name))
            for name in ("method", "percentile", "recovery", "samples", "processor")
        }
        symmetries = {"activations": self.activation.symmetric, "weights": self.weight.symmetric}
        chosen = {
            name: "symmetric" if value else "asymmetric"
            for name, value in symmetries.items()
            if value is not None
        }
        return (
            plain
            | chosen
            | {"granularity": "per-tensor" if self.weight.per_channel is False else "per-channel"}
        )
