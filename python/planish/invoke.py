"""Components that run a compiled model on a device."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypedDict, TypeVar, Unpack

import numpy as np

from . import _options, onnx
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
    "InvocationResult",
    "Invoker",
    "ONNXRuntimeInvocationResult",
    "ONNXRuntimeInvoker",
    "TFLiteInvocationResult",
    "TFLiteInvoker",
    "TensorRTInvocationResult",
    "TensorRTInvoker",
]


@dataclass(frozen=True)
class InvocationResult(ComponentOutput):
    output: dict[str, Any] = field(repr=False)
    """An array for each of the model's outputs, with the samples along its first axis."""
    output_file: LoggedArtifact
    """The same as a .npz file."""


class ONNXRuntimeInvocationResult(InvocationResult):
    """Of an ONNX file."""


class TensorRTInvocationResult(InvocationResult):
    """Of an engine."""


class TFLiteInvocationResult(InvocationResult):
    """Of a .tflite file."""


class InvokeOptions(TypedDict, total=False):
    device: Device | _options.DeviceName | None
    provider_config_overrides: Overrides | None


Result = TypeVar("Result", bound=InvocationResult)


class Invoker(Component, Generic[Result]):
    """Runs a model on samples, and brings its outputs back."""

    run_type = RunType.INFERENCE
    result_type: type[Result]

    def __init__(self, *, name: str | None = None, **options: Unpack[InvokeOptions]) -> None:
        super().__init__(name=name, **options)

    def run(
        self, ctx: HubContext, model: _options.Path, input_data: Any, **options: Unpack[InvokeOptions]
    ) -> Result:
        """`model` is a compiler's result or a path; `input_data` is a path, an array or arrays by name."""
        with self.step(ctx, model, options) as step, as_path(input_data) as samples:
            step.sources["data"] = input_data
            file = step.folder / "outputs.npz"
            step.device_details = onnx.invoke(model, file, data=samples, device=step.device)["device"]
            with np.load(file) as arrays:
                return self.result_type(*step.output(), dict(arrays), step.artifact(file))


class ONNXRuntimeInvoker(Invoker[ONNXRuntimeInvocationResult]):
    config_type = ONNXRuntimeConfig
    result_type = ONNXRuntimeInvocationResult


class TensorRTInvoker(Invoker[TensorRTInvocationResult]):
    config_type = TrtexecConfig
    result_type = TensorRTInvocationResult


class TFLiteInvoker(Invoker[TFLiteInvocationResult]):
    config_type = LiteRTConfig
    result_type = TFLiteInvocationResult
