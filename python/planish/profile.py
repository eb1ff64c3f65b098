"""Components that measure a compiled model on a device."""

import enum
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypedDict, TypeVar, Unpack

from . import _core, _options, onnx
from .core import (
    Component,
    ComponentOutput,
    Device,
    HubContext,
    LiteRTConfig,
    LoggedArtifact,
    LoggedMetric,
    ONNXRuntimeConfig,
    RunType,
    Step,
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
    "TFLiteBenchmarkParams",
    "TFLiteProfiler",
    "TFLiteProfilingResult",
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


class TFLiteProfilingResult(ProfilingResult):
    """Of a .tflite file."""


@dataclass(frozen=True, kw_only=True)
class TFLiteBenchmarkParams:
    """In benchmark_model's terms. Each that is not None wins over the profiler's option or the device's."""

    num_threads: int | None = None
    num_runs: int | None = None
    warmup_runs: int | None = None
    enable_op_profiling: bool | None = None
    delegate: str | None = None
    """One of "gpu", "nnapi" and "none", or "" for XNNPACK on the CPU."""
    extra_flags: Sequence[str] | str | None = None

    def options(self) -> dict[str, Any]:
        methods = {None: None, True: ProfilingMethod.LAYERWISE, False: ProfilingMethod.PYTHON}
        options = {
            "threads": self.num_threads,
            "runs": self.num_runs,
            "burn_ins": self.warmup_runs,
            "profiling_method": methods[self.enable_op_profiling],
        }
        return {name: value for name, value in options.items() if value is not None}

    def settings(self) -> dict[str, Any]:
        return LiteRTConfig(delegate=self.delegate, benchmark_arguments=self.extra_flags).settings()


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
    benchmark_params: TFLiteBenchmarkParams | None
    """For LiteRT."""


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

    def _adjust(self, step: Step) -> None:
        """Applies the options that only one runtime's profiler has."""

    def run(self, ctx: HubContext, model: _options.Path, **options: Unpack[ProfileOptions]) -> Result:
        """`model` is a compiler's result, or a path."""
        if "runs" in options:
            options.setdefault("seconds", None)
        with self.step(ctx, model, options) as step:
            self._adjust(step)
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
            figures = {
                f"latency_{name}_ms": details["latency_ms"].get(name) for name in ("median", "p90", "p99")
            }
            for name in ("first_run_ms", "gpu_memory_bytes", "load_ms", "peak_memory_bytes"):
                figures[name] = details.get(name)
            for name, value in figures.items():
                if value is not None:
                    step.metric(name, value)
            files = step.artifact(file), step.artifact(trace) if trace else None
            return self.result_type(*step.output(), latency, fps, *files, details)


class ONNXRuntimeProfiler(Profiler[ONNXRuntimeProfilingResult]):
    config_type = ONNXRuntimeConfig
    result_type = ONNXRuntimeProfilingResult


class TensorRTProfiler(Profiler[TensorRTProfilingResult]):
    defaults: ClassVar[Mapping[str, Any]] = {**Profiler.defaults, "seconds": 3.0}
    config_type = TrtexecConfig
    result_type = TensorRTProfilingResult


class TFLiteProfiler(Profiler[TFLiteProfilingResult]):
    defaults: ClassVar[Mapping[str, Any]] = {**Profiler.defaults, "benchmark_params": None}
    config_type = LiteRTConfig
    result_type = TFLiteProfilingResult

    def _adjust(self, step: Step) -> None:
        params = step.options["benchmark_params"]
        if params is None:
            return
        if not isinstance(params, TFLiteBenchmarkParams):
            raise TypeError(f"benchmark_params must be a TFLiteBenchmarkParams, not {params!r}")
        options, settings = params.options(), params.settings()
        step.options |= options
        step.device = _core.find_device(_options.spell_device(step.device | settings))
        # The record has what was in force.
        del step.log.params["benchmark_params"]
        step.log.params |= {name: _options.spell_value(value) for name, value in (options | settings).items()}
        if "runs" in options:
            step.options["seconds"] = None
            step.log.params.pop("seconds", None)
