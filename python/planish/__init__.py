"""Planish makes a trained model as fast as its accuracy allows, and measures it."""

import sys
from importlib import import_module
from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING, Any

from . import _core, device, onnx
from ._core import Error, UsageError
from ._options import Sample
from .importer import import_model

if TYPE_CHECKING:
    from .pytorch.experiment import init as init
    from .pytorch.exporting import export as export
    from .pytorch.graph import UnsupportedError as UnsupportedError
    from .pytorch.modules import FusedModule as FusedModule
    from .pytorch.patterns import Constant as Constant
    from .pytorch.patterns import Pattern as Pattern
    from .pytorch.patterns import op as op
    from .pytorch.sources import symbolic_trace as symbolic_trace
    from .pytorch.transformation import apply_transformation_plan as apply_transformation_plan
    from .pytorch.transformation import get_transformation_plan as get_transformation_plan
    from .pytorch.transformation import transform as transform

__all__ = ["Error", "Sample", "UsageError", "deploy", "device", "import_model", "onnx"]
__version__ = _core.version()

# PyTorch is optional, and slow to import, so these are loaded on first use.
_NEED_PYTORCH = {
    "experiment": ["init"],
    "exporting": ["export"],
    "graph": ["UnsupportedError"],
    "modules": ["FusedModule"],
    "patterns": ["Constant", "Pattern", "op"],
    "sources": ["symbolic_trace"],
    "transformation": ["apply_transformation_plan", "get_transformation_plan", "transform"],
}
_MODULES = "compile", "core", "invoke", "litert", "onnxruntime", "profile", "quantize", "tensorrt", "tracking"


def __getattr__(name: str) -> Any:
    for module, names in _NEED_PYTORCH.items():
        if name in names:
            return getattr(import_module(f".pytorch.{module}", __name__), name)
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module 'planish' has no attribute {name!r}")


def deploy(
    model: Any,
    output: str | PathLike[str],
    *,
    calib: Any,
    eval: Any = None,
    example_inputs: Any = None,
    **options: Any,
) -> dict[str, Any]:
    """Write the fastest build within the accuracy budget, with its plan and report, into the folder `output`.

    `model` is a PyTorch module or the path of an ONNX file. For a module, `calib` and `eval` may be a
    DataLoader, a Dataset or any iterable of batches, as well as paths. The options are those of
    `planish.onnx.deploy`.
    """
    if isinstance(model, str | PathLike):
        return onnx.deploy(model, output, calib=calib, eval=eval, **options)
    from .pytorch.deploying import deploy_module

    return deploy_module(model, output, example_inputs, calib, eval, options)


# The core runs models on the same runtimes as this interpreter, without importing them.
_core.set_python(sys.executable)
for _name in ("onnxruntime", "ai_edge_litert"):
    if (_runtime := find_spec(_name)) and _runtime.submodule_search_locations:
        _core.set_python_package(_name, _runtime.submodule_search_locations[0])
