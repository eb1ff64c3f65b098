"""Turns whatever the libraries raise into one line that a user can act on."""

import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager

MORE_THAN_TENSORS = "it holds more than tensors, and Planish loads no pickled objects or compiled code"

_PACKAGES = {"PIL": "pillow", "onnx_ir": "onnxscript"}


class ModelImportError(RuntimeError):
    """A model that cannot be imported. The message is one line."""


class Unsuitable(Exception):
    """A reason for which `explain` will supply the context."""


def describe(error: BaseException) -> str:
    # PyTorch's exporters wrap the cause in a page of advice.
    while type(error).__module__.startswith("torch.onnx") and error.__cause__:
        error = error.__cause__
    if isinstance(error, ModuleNotFoundError) and error.name:
        module = error.name.partition(".")[0]
        return f"it needs the Python package {_PACKAGES.get(module, module)}, which is not installed"
    if isinstance(error, pickle.UnpicklingError):
        return MORE_THAN_TENSORS
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip()
    return text.partition("\n")[0][:400].rstrip(". ") or type(error).__name__


@contextmanager
def explain(context: str) -> Iterator[None]:
    try:
        yield
    except ModelImportError:
        raise
    except Exception as error:
        raise ModelImportError(f"{context}: {describe(error)}") from error
