from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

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
        max_builds: int,
        project: str,
        /,
    ) -> None: ...

class MetricOptions:
    name: str
    layout: str
    def set_score(self, score: Callable[[list[Any], str, list[Any], list[int]], float], /) -> None: ...

class RunOptions:
    def __init__(self, artifact: _Path, device: str, threads: int, /) -> None: ...

class ProfileOptions:
    def __init__(
        self,
        run: RunOptions,
        method: str,
        shape: str,
        seconds: float,
        runs: int | None,
        burn_ins: int,
        cold_starts: int,
        output: _Path,
        trace: _Path,
        /,
    ) -> None: ...

def version() -> str: ...
def set_python_package(name: str, folder: _Path, /) -> None: ...
def set_python(program: str, /) -> None: ...
def benchmark_flags(
    device: str, model: _Path, threads: int, runs: int | None, burn_ins: int, layers: bool, /
) -> list[str]: ...
def read_benchmark_log(text: str, model: _Path, /) -> dict[str, Any]: ...
def resave(model: _Path, output: _Path, /) -> None: ...
def check(options: JobOptions, /) -> _Result: ...
def plan(options: JobOptions, output: _Path, /) -> _Result: ...
def transform(options: JobOptions, output: _Path, /) -> _Result: ...
def compile(options: QuantizeOptions, output: _Path, /) -> _Result: ...
def quantize(options: QuantizeOptions, output: _Path, /) -> _Result: ...
def deploy(options: DeployOptions, folder: _Path, /) -> _Result: ...
def profile(options: ProfileOptions, /) -> _Result: ...
def eval(options: RunOptions, data: DataOptions, reference: _Path, metric: MetricOptions, /) -> _Result: ...
def invoke(options: RunOptions, data: DataOptions, output: _Path, /) -> _Result: ...
def add_device(device: str, /) -> _Result: ...
def find_device(device: str, /) -> _Result: ...
def list_devices() -> _Result: ...
def remove_device(name: str, /) -> _Result: ...
def test_device(device: str, target: str, /) -> _Result: ...

class Tensor:
    dtype: int
    shape: list[int]
    bytes: NDArray[np.uint8]
    def __init__(self, dtype: int, shape: Sequence[int], bytes: NDArray[np.uint8], /) -> None: ...

# Name, element type, shape, value, and whether it is a variable.
ValueParts: TypeAlias = tuple[str, int, list[int | str] | None, Tensor | None, bool]
# Name, operator, inputs, outputs, attributes, group.
NodeParts: TypeAlias = tuple[str, str, list[str], list[str], dict[str, Any], str]

class Model:
    values: list[ValueParts]
    nodes: list[NodeParts]
    inputs: list[str]
    outputs: list[str]
    opset: int
    metadata: dict[str, str]
    def __init__(
        self,
        sources: Sequence[ValueParts],
        nodes: Sequence[NodeParts],
        outputs: Sequence[str],
        opset: int,
        metadata: dict[str, str],
        /,
    ) -> None: ...
    @staticmethod
    def load(path: _Path, opset: int, /) -> Model: ...
    def name_ports(self, inputs: Sequence[str], outputs: Sequence[str], /) -> None: ...
    def run(self, feed: Sequence[Tensor], /) -> list[Tensor]: ...
    def save(self, path: _Path, /) -> None: ...

class Expr:
    @staticmethod
    def any_value() -> Expr: ...
    @staticmethod
    def constant() -> Expr: ...
    @staticmethod
    def scalar(number: float, /) -> Expr: ...
    @staticmethod
    def rest() -> Expr: ...
    @staticmethod
    def op(types: Sequence[str], inputs: Sequence[Expr], /) -> Expr: ...
    def named(self, capture: str, /) -> Expr: ...

_Callback: TypeAlias = Callable[[dict[str, ValueParts], list[NodeParts]], Any]

class Pattern:
    name: str
    def __init__(
        self,
        name: str,
        expr: Expr,
        captures: Sequence[str],
        check: _Callback,
        replace: _Callback,
        kind: str,
        /,
    ) -> None: ...

def target_patterns(target: str, /) -> tuple[list[Pattern], list[Pattern]]: ...
def transform_trainable(
    model: Model, convert: Sequence[Pattern], fuse: Sequence[Pattern], disabled: set[str], /
) -> tuple[list[tuple[str, str, list[str], str, bool]], list[tuple[str, str, str, str]]]: ...
def freeze(model: Model, /) -> Model: ...
def finish_for_tensorrt(
    model: Model, version: str, sample: Sequence[Tensor], /
) -> tuple[Model, list[str]]: ...

class Histogram:
    def add(self, values: NDArray[np.float32], /) -> bool: ...
    def merge(self, counts: NDArray[np.int64], zeros: int, low: float, high: float, /) -> None: ...

class Encoding:
    scale: float
    zero_point: int
    first: int
    last: int
    def __init__(self, scale: float, zero_point: int, first: int, last: int, /) -> None: ...
    def code(self, value: float, /) -> int: ...

class WeightGrid:
    scales: list[float]
    per_channel: bool
    zero_point: int
    limit: int
    def __init__(
        self, scales: Sequence[float], per_channel: bool, zero_point: int, limit: int, /
    ) -> None: ...

class Scales:
    activations: dict[str, Encoding]
    weights: dict[str, WeightGrid]
    def __init__(self, activations: dict[str, Encoding], weights: dict[str, WeightGrid], /) -> None: ...

class TrainingOptions:
    def __init__(
        self,
        target: str,
        settings: dict[str, str],
        activation_bits: int,
        weight_bits: int,
        float_inputs: set[str],
        float_weights: set[str],
        unscaled: set[str],
        precisions: dict[str, bool],
    ) -> None: ...

class ActivationSite:
    tensor: str
    source: str
    readers: list[tuple[str, int]]
    fixed: bool

class WeightSite:
    layer: str
    norm: str

class Quantization:
    trainable: Model
    signed: bool
    activation_sites: list[ActivationSite]
    weight_sites: list[WeightSite]
    precisions: dict[str, bool]
    decisions: list[tuple[str, str, str]]
    @staticmethod
    def make(model: Model, options: TrainingOptions, /) -> Quantization: ...
    def choose_scales(self, histograms: dict[str, Histogram], /) -> Scales: ...
    def recover(self, feeds: Sequence[Sequence[Tensor]], /) -> tuple[Scales, str, list[str]]: ...
    def build(self, scales: Scales, /) -> Model: ...

_Pairs: TypeAlias = Sequence[tuple[str, str]]

class Tracker:
    def __init__(self, url: str, key: str, /) -> None: ...
    @property
    def url(self) -> str: ...
    def project_id(self, name: str, /) -> str: ...
    def start(self, project: str, type: str, name: str, parent: str, tags: _Pairs, /) -> str: ...
    def log(
        self, run: str, params: _Pairs, metrics: Sequence[tuple[str, float, int]], tags: _Pairs, /
    ) -> None: ...
    def log_artifact(self, run: str, file: _Path, path: str, /) -> None: ...
    def log_graph(self, run: str, model: _Path, /) -> None: ...
    def end(self, run: str, status: str, /) -> None: ...
    def flush(self) -> int: ...

class ExperimentOptions:
    def __init__(
        self, project: str, baseline: str, experiment: str, duplicate_from: str, description: str, /
    ) -> None: ...

def show_run(run: str, /) -> _Result: ...
def download_run(run: str, path: str, folder: _Path, /) -> _Result: ...
def best_target(device: str, /) -> str: ...
def open_experiment(options: ExperimentOptions, /) -> _Result: ...
def benchmark(job: JobOptions, opened: str, sends_weights: bool, waits: bool, /) -> _Result: ...
