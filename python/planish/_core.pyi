from collections.abc import Callable
from os import PathLike
from typing import Any, TypeAlias

_Path: TypeAlias = str | PathLike[str]
_Result: TypeAlias = dict[str, Any]

class Error(RuntimeError): ...
class UsageError(Error, ValueError): ...

class JobOptions:
    def __init__(
        self,
        model: _Path,
        target: str,
        device: str,
        plan: _Path,
        settings: dict[str, str],
        skip: list[str],
        /,
    ) -> None: ...

class PreprocessOptions:
    preset: str
    resize: int | None
    crop: list[int]
    interpolation: str
    mean: list[float]
    std: list[float]
    fit: str
    pad: int | None
    bgr: bool | None
    pixel_range: int | None

class DataOptions:
    def __init__(self, source: _Path, preprocess: PreprocessOptions, classes: _Path, /) -> None: ...

class QuantizeOptions:
    def __init__(self, job: JobOptions, calibration: DataOptions, cache: bool, /) -> None: ...

class DeployOptions:
    def __init__(
        self,
        quantize: QuantizeOptions,
        evaluation: _Path,
        threads: int,
        metric: MetricOptions,
        max_drop: float,
        time_limit: float | None,
        command: str,
        /,
    ) -> None: ...

class MetricOptions:
    name: str
    layout: str
    def set_score(self, score: Callable[[list[Any], str, list[Any], list[int]], float], /) -> None: ...

class RunOptions:
    def __init__(self, artifact: _Path, device: str, threads: int, /) -> None: ...

class ProfileOptions:
    def __init__(self, run: RunOptions, method: str, shape: str, seconds: float, /) -> None: ...

def version() -> str: ...
def set_onnxruntime_package(folder: _Path, /) -> None: ...
def resave(model: _Path, output: _Path, /) -> None: ...
def check(options: JobOptions, /) -> _Result: ...
def plan(options: JobOptions, output: _Path, /) -> _Result: ...
def transform(options: JobOptions, output: _Path, /) -> _Result: ...
def compile(options: JobOptions, output: _Path, /) -> _Result: ...
def quantize(options: QuantizeOptions, output: _Path, /) -> _Result: ...
def deploy(options: DeployOptions, folder: _Path, /) -> _Result: ...
def profile(options: ProfileOptions, /) -> _Result: ...
def eval(options: RunOptions, data: DataOptions, reference: _Path, metric: MetricOptions, /) -> _Result: ...
def invoke(options: RunOptions, data: DataOptions, output: _Path, /) -> _Result: ...
