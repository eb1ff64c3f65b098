"""Planish makes a trained model as fast as its accuracy allows, and measures it."""

from importlib.util import find_spec

from . import _core, onnx
from ._core import Error, UsageError
from ._options import Sample
from .importer import import_model
from .onnx import deploy

__all__ = ["Error", "Sample", "UsageError", "deploy", "import_model", "onnx"]
__version__ = _core.version()

# The core runs models on the same ONNX Runtime as this interpreter, without importing it.
_runtime = find_spec("onnxruntime")
if _runtime and _runtime.submodule_search_locations:
    _core.set_onnxruntime_package(_runtime.submodule_search_locations[0])
