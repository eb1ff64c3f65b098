"""Components that make what a runtime loads."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypedDict, TypeVar, Unpack

from . import _options, onnx
from .clouds import is_cloud
from .core import (
    Component,
    ComponentOutput,
    Device,
    HubContext,
    LiteRTConfig,
    LoggedArtifact,
    ONNXRuntimeConfig,
    RunType,
    TrtexecConfig,
)
from .core.component import Overrides
from .core.samples import as_path

__all__ = [
    "CompiledModel",
    "Compiler",
    "ONNXRuntimeCompiledModel",
    "ONNXRuntimeCompiler",
    "TFLiteCompiledModel",
    "TFLiteCompiler",
    "TensorRTCompiledModel",
    "TensorRTCompiler",
]


@dataclass(frozen=True)
class CompiledModel(ComponentOutput):
    path: LoggedArtifact

    @classmethod
    def from_path(cls, path: _options.Path) -> Self:
        """For a file that was made elsewhere."""
        return cls(None, {}, None, LoggedArtifact(Path(path).name, Path(path)))

    def __fspath__(self) -> str:
        return self.path.__fspath__()


class ONNXRuntimeCompiledModel(CompiledModel):
    """An ONNX file."""


class TensorRTCompiledModel(CompiledModel):
    """An engine."""


class TFLiteCompiledModel(CompiledModel):
    """A .tflite file."""


class CompileOptions(TypedDict, total=False):
    device: Device | _options.DeviceName | None
    provider_config_overrides: Overrides | None
    input_shape: _options.Shapes | None
    calibration_data: Any
    """A path, an array, or arrays by input name. With it the model is quantized."""
    calibration_method: str
    per_channel: bool
    quantize_options: _options.QuantizeOptions | None
    """Any others of `planish.onnx.quantize`."""
    floats: str | None
    """For TensorRT, "fp16" or "fp32"."""
    quantize_io: bool
    """For LiteRT: the inputs and outputs are INT8 too."""
    io_layout: str | None
    """For LiteRT, "nchw" or "nhwc"."""


Compiled = TypeVar("Compiled", bound=CompiledModel)


class Compiler(Component, Generic[Compiled]):
    """Builds an ONNX file for a device and its runtime, in INT8 if there is calibration data."""

    run_type = RunType.COMPILE
    defaults: ClassVar[Mapping[str, Any]] = {
        "input_shape": None,
        "calibration_data": None,
        "calibration_method": "mse",
        "per_channel": True,
        "quantize_options": None,
        "floats": None,
    }
    target: ClassVar[str]
    file_name: ClassVar[str]
    result_type: type[Compiled]

    def __init__(self, *, name: str | None = None, **options: Unpack[CompileOptions]) -> None:
        super().__init__(name=name, **options)

    def _target_settings(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    def run(self, ctx: HubContext, onnx_path: _options.Path, **options: Unpack[CompileOptions]) -> Compiled:
        with (
            self.step(ctx, onnx_path, options) as step,
            tempfile.TemporaryDirectory(prefix="planish-") as folder,
        ):
            common: dict[str, Any] = {
                "target": self.target,
                "device": step.device,
                "shape": step.options["input_shape"],
                "floats": step.options["floats"],
                **self._target_settings(step.options),
            }
            if step.options["calibration_data"] is not None:
                step.sources["calibration"] = step.options["calibration_data"]
                settings = {
                    "method": step.options["calibration_method"].lower(),
                    "granularity": "per-channel" if step.options["per_channel"] else "per-tensor",
                }
                # A cloud has no agent to ask about its arithmetic, and needs none of the samples.
                here = {"device": None} if is_cloud(step.device) else {}
                with as_path(step.options["calibration_data"]) as samples:
                    settings |= common | here | (step.options["quantize_options"] or {})
                    onnx_path = onnx.quantize(
                        onnx_path, Path(folder, "int8.onnx"), calib=samples, **settings
                    )["output"]
            file = step.folder / self.file_name
            compiled = onnx.compile(onnx_path, file, **common)
            step.metric("size_bytes", compiled["size_bytes"])
            step.device_details = compiled.get("device", {})
            step.recording.add_graph(onnx_path)
            return self.result_type(*step.output(), step.artifact(file))


class ONNXRuntimeCompiler(Compiler[ONNXRuntimeCompiledModel]):
    target = "onnxruntime"
    file_name = "model.onnx"
    config_type = ONNXRuntimeConfig
    result_type = ONNXRuntimeCompiledModel


class TensorRTCompiler(Compiler[TensorRTCompiledModel]):
    target = "tensorrt"
    file_name = "model.engine"
    config_type = TrtexecConfig
    result_type = TensorRTCompiledModel


class TFLiteCompiler(Compiler[TFLiteCompiledModel]):
    defaults: ClassVar[Mapping[str, Any]] = {**Compiler.defaults, "quantize_io": False, "io_layout": None}
    target = "litert"
    file_name = "model.tflite"
    config_type = LiteRTConfig
    result_type = TFLiteCompiledModel

    def _target_settings(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"io_type": "int8" if options["quantize_io"] else None, "io_layout": options["io_layout"]}
