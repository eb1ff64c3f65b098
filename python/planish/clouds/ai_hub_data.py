"""Samples and outputs, between stacked arrays and AI Hub's lists of feeds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core import Error
from ..core.samples import save_arrays


def read_feeds(file: Path, batch: int) -> tuple[dict[str, list[Any]], int]:
    """By input, an array for each feed; and the number of samples. The last sample fills up the last feed."""
    with np.load(file) as archive:
        arrays = dict(archive)
    counts = {len(array) if array.ndim else 0 for array in arrays.values()}
    if len(counts) != 1 or counts == {0}:
        raise Error("each input needs the same number of samples along its first axis, and at least one")
    (count,) = counts
    feeds = [np.arange(first, first + batch).clip(max=count - 1) for first in range(0, count, batch)]
    return {name: [array[rows] for rows in feeds] for name, array in arrays.items()}, count


def write_outputs(file: Path, outputs: Mapping[str, Sequence[Any]], count: int, batch: int) -> None:
    feeds = -(-count // batch)
    stacked = {}
    for name, parts in outputs.items():
        if len(parts) != feeds:
            raise Error(f"AI Hub returned '{name}' for {len(parts)} of {feeds} feeds")
        has_batch_axis = all(part.shape[:1] == (batch,) for part in parts)
        stacked[name] = np.concatenate(parts)[:count] if has_batch_axis else np.stack(parts)
    save_arrays(file, stacked)
