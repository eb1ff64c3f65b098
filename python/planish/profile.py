"""Components that measure a compiled model on a device."""

import enum
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypedDict, TypeVar, Unpack

from . import _core, _options, onnx
from .core import (
    Component,
    ComponentOutput,
    Device,
    HubContext,
    LoggedArtifact,
    LoggedMetric,
    ONNXRuntimeConfig,
    RunType,
    TrtexecConfig,
)
from .core.component import Overrides

__all__ = [
    "ONNXRuntimeProfiler",
    "ONNXRuntimeProfilingResult",
    "ProfileError",
    "Profiler",
    "ProfilingMethod",
    "ProfilingResult",
    "TensorRTProfiler",
    "TensorRTProfilingResult",
]


class ProfileError(_core.Error):
    """The model could not be profiled."""


class ProfilingMethod(enum.Enum):
    LAYERWISE = "layerwise"
    """Also times each layer, with the runtime's profiler and in runs of their own."""
    MODEL = "model"
    """The runtime's own time for the whole model. Where it has none, PYTHON stands in, with a warning."""
    PYTHON = "python"
    """The device's wall clock, around each call of the runtime."""


@dataclass(frozen=True)
class ProfilingResult(ComponentOutput):
    latency: LoggedMetric
    """The mean, in milliseconds."""
    fps: LoggedMetric
    """Inferences a second, one after another."""
    output_file: LoggedArtifact | None
    """`details` as JSON."""
    trace_file: LoggedArtifact | None = None
    details: dict[str, Any] = field(default_factory=dict, repr=False)
    """What `planish profile --json` prints."""


class ONNXRuntimeProfilingResult(ProfilingResult):
    """Of an ONNX file."""


class TensorRTProfilingResult(ProfilingResult):
    """Of an engine."""


class ProfileOptions(TypedDict, total=False):
    device: Device | _options.DeviceName | None
    provider_config_overrides: Overrides | None
    runs: int
    seconds: float | None
    """How long to measure, in the place of `runs`."""
    burn_ins: int
    cold_starts: int
    profiling_method: ProfilingMethod
    threads: int
    input_shape: _options.Shapes | None


Result = TypeVar("Result", bound=ProfilingResult)


class Profiler(Component, Generic[Result]):
    """Measures latency and memory."""

    run_type = RunType.PROFILE
    error_type = ProfileError
    defaults: ClassVar[Mapping[str, Any]] = {
        "runs": 100,
        "seconds": None,
        "burn_ins": 10,
        "cold_starts": 1,
        "profiling_method": ProfilingMethod.LAYERWISE,
        "threads": 0,
        "input_shape": None,
    }
    result_type: type[Result]

    def __init__(self, *, name: str | None = None, **options: Unpack[ProfileOptions]) -> None:
        if "runs" in options:
            options.setdefault("seconds", None)
        super().__init__(name=name, **options)

    def run(self, ctx: HubContext, model: _options.Path, **options: Unpack[ProfileOptions]) -> Result:
        """`model` is a compiler's result, or a path."""
        if "runs" in options:
            options.setdefault("seconds", None)
        with self.step(ctx, model, options) as step:
            given = step.options
            method = ProfilingMethod(given["profiling_method"])
            file = step.folder / "profile.json"
            trace = step.folder / "trace.json" if method is ProfilingMethod.LAYERWISE else None
            details = onnx.profile(
                model,
                file,
                device=step.device,
                method="wall" if method is ProfilingMethod.PYTHON else method.value,
                shape=given["input_shape"],
                trace=trace,
                **{
                    name: given[name]
                    for name in [
                        "burn_ins",
                        "cold_starts",
                        "threads",
                        "runs" if given["seconds"] is None else "seconds",
                    ]
                },
            )
            for text in details["warnings"]:
                warnings.warn(text, stacklevel=2)
            step.device_details = details["device"]
            latency = step.metric("latency_ms", details["latency_ms"]["mean"])
            fps = step.metric("fps", details["throughput_qps"])
            for name in ("median", "p90", "p99"):
                step.metric(f"latency_{name}_ms", details["latency_ms"][name])
            for name in sorted(
                details.keys() & {"load_ms", "first_run_ms", "peak_memory_bytes", "gpu_memory_bytes"}
            ):
                step.metric(name, details[name])
            files = step.artifact(file), step.artifact(trace) if trace else None
            return self.result_type(*step.output(), latency, fps, *files, details)


class ONNXRuntimeProfiler(Profiler[ONNXRuntimeProfilingResult]):
    config_type = ONNXRuntimeConfig
    result_type = ONNXRuntimeProfilingResult


class TensorRTProfiler(Profiler[TensorRTProfilingResult]):
    defaults: ClassVar[Mapping[str, Any]] = {**Profiler.defaults, "seconds": 3.0}
    config_type = TrtexecConfig
    result_type = TensorRTProfilingResult
