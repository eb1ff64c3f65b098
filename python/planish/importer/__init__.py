"""Turns a PyTorch model into an ONNX file that records its preprocessing and classes."""

import importlib
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .errors import ModelImportError, explain
from .output import Staging

__all__ = ["ModelImportError", "import_model"]

_READERS = {"timm": ".from_timm", "torchvision": ".from_torchvision", "hf": ".from_transformers"}


def import_model(
    source: str, output: str | os.PathLike[str], *, on_stage: Callable[[str], object] = lambda stage: None
) -> dict[str, Any]:
    """Write `timm:NAME`, `torchvision:NAME`, `hf:NAME` or `FILE.pt2` to `output`, and describe the result.

    The file appears only once it has given the same results as PyTorch. Failures raise ModelImportError.
    """
    reader, name = _parse(source)
    with Staging(Path(output), source=Path(name)) as staging, warnings.catch_warnings(action="ignore"):
        on_stage(f"Loading {source}")
        with explain(f"cannot load {source}"):
            # Imported late: PyTorch is optional, and takes seconds to load.
            from .export import export

            model = importlib.import_module(reader, __name__).load(name)
        with explain(f"cannot export {source}"):
            summary = export(model, staging, on_stage)
        staging.commit()
    return {"path": os.fspath(output), **summary}


def _parse(source: str) -> tuple[str, str]:
    library, _, name = source.partition(":")
    if library in _READERS and name:
        # A shell leaves a tilde alone after the colon.
        return _READERS[library], str(Path(name).expanduser()) if name.startswith("~/") else name
    if source.lower().endswith(".pt2"):
        return ".from_program", source
    raise ModelImportError(
        f"cannot import '{source}': expected timm:NAME, torchvision:NAME, hf:NAME or FILE.pt2"
    )
