"""Samples that may be given as arrays, as the files that the core reads."""

import contextlib
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np


def save_arrays(file: Path, arrays: Mapping[str, Any]) -> None:
    """As np.savez, which could not take an input that is called "file"."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


@contextlib.contextmanager
def as_path(samples: Any) -> Iterator[Path]:
    """`samples` is a path, an array, or arrays by input name; the samples lie along the first axis."""
    if isinstance(samples, str | PathLike):
        yield Path(samples)
        return
    with tempfile.TemporaryDirectory(prefix="planish-") as folder:
        file = Path(folder) / ("samples.npz" if isinstance(samples, Mapping) else "samples.npy")
        if isinstance(samples, Mapping):
            save_arrays(file, samples)
        else:
            np.save(file, samples)
        yield file
