"""What each source hands to the exporter."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

Tensors = dict[str, torch.Tensor]
Record = dict[str, Any]


@dataclass
class Form:
    """One choice of free dimensions."""

    feeds: list[Tensors]
    """The model is captured on the first and checked on all. Each free dimension takes two sizes or more."""
    free: dict[str, dict[int, str]]
    """By input: the name of each free axis."""
    preprocess: Record | None = None
    notes: list[str] = field(default_factory=list)


@dataclass
class Model:
    module: torch.nn.Module
    call: Callable[[Any, Tensors], Tensors]
    """Runs `module` on named inputs, and names its outputs."""
    forms: list[Form]
    """From the most general down. The first that exports correctly is written."""
    classes: Record | None = None
    notes: list[str] = field(default_factory=list)
    traceable: bool = True


def noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def image_form(name: str, shape: Sequence[int], preprocess: Record | None) -> Form:
    """Images of one shape, in batches of any size."""
    notes = [] if preprocess else ["No preprocessing is recorded: Planish cannot express this model's own."]
    return Form([{name: noise(batch, *shape)} for batch in (2, 1)], {name: {0: "batch"}}, preprocess, notes)


def any_size_form(name: str, usual_shape: Sequence[int], preprocess: Record | None) -> Form:
    """Images of any size. A small one is quicker to capture, and the usual size is among the checks."""
    channels, *sides = usual_shape
    # Far enough from the usual size that even coarse feature maps differ, and so are seen to be free.
    height, width = (256 if side >= 384 else side // 32 * 32 + 160 for side in sides)
    form = image_form(name, (channels, height, width - 32), preprocess)
    form.feeds[1] = {name: noise(1, *usual_shape)}
    form.free[name] |= {2: "height", 3: "width"}
    return form


def preprocess_record(
    resize: Sequence[int],
    crop: Sequence[int] | None,
    interpolation: str,
    mean: Sequence[float],
    std: Sequence[float],
) -> Record | None:
    if interpolation not in ("nearest", "bilinear", "bicubic"):
        return None
    geometry = {"resize": list(resize)} | ({"crop": list(crop)} if crop else {})
    return {"version": 1, **geometry, "interpolation": interpolation, "mean": list(mean), "std": list(std)}


@contextmanager
def tensors_only() -> Iterator[None]:
    """Make every `torch.load` refuse pickles that hold more than tensors, whatever its caller asks for."""
    variable = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"
    before = os.environ.get(variable)
    os.environ[variable] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[variable]
        else:
            os.environ[variable] = before
