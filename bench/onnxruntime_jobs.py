"""The parts of benchmarks that use ONNX Runtime's Python package, one to a process.

Usage: onnxruntime_jobs.py JOB ARGUMENT...
Each prints one JSON object. A job that is timed leaves out Python's start-up and imports.
"""

import contextlib
import io
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

Result = dict[str, Any]


class Samples:
    """A stacked .npy file, as the peer's CalibrationDataReader."""

    def __init__(self, path: str, name: str) -> None:
        self.name = name
        self.rows = np.load(path, mmap_mode="r")
        self.set_range(0, len(self))

    def __len__(self) -> int:
        return len(self.rows)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.feeds = ({self.name: np.array(row[None])} for row in self.rows[start_index:end_index])

    def get_next(self) -> dict[str, Any] | None:
        return next(self.feeds, None)


class Options(onnxruntime.SessionOptions):  # type: ignore[misc]
    """The defaults, except that the runtime would start a thread for processors that it may not use."""

    def __init__(self) -> None:
        super().__init__()
        self.intra_op_num_threads = len(os.sched_getaffinity(0))


def prepare(model: str, passthrough: str, prepared: str) -> Result:
    """Write a model that gives back its input, and the model as the peer's manual prepares it."""
    source = onnx.load(model)
    port = source.graph.input[0]
    copy = onnx.helper.make_node("Identity", [port.name], ["sample"])
    graph = onnx.helper.make_graph([copy], "copy", [port], [onnx.helper.make_value_info("sample", port.type)])
    result = onnx.helper.make_model(graph, ir_version=source.ir_version, opset_imports=source.opset_import)
    result.metadata_props.extend(source.metadata_props)
    onnx.save(result, passthrough)
    quantization.quant_pre_process(model, prepared)
    if any(node.op_type == "BatchNormalization" for node in onnx.load(prepared).graph.node):
        sys.exit("the peer's preparation left BatchNormalization unfolded, which would be unfair to it")
    return {"input": port.name, "version": onnxruntime.__version__}


def floor(model: str, samples: str, name: str) -> Result:
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model, Options())
    for feed in Samples(samples, name).feeds:
        session.run(None, feed)
    return {"seconds": time.perf_counter() - start}


def percentile(model: str, samples: str, name: str, settings: str, output: str) -> Result:
    """Quantize at the peer's "default" settings, or at its "best": those for x86, and samples in strides."""
    best = {
        "activation_type": quantization.QuantType.QUInt8,
        "per_channel": True,
        "reduce_range": True,
        "extra_options": {"CalibStridedMinMax": 1},
    }
    onnxruntime.SessionOptions = Options
    start = time.perf_counter()
    method = quantization.CalibrationMethod.Percentile
    options = best if settings == "best" else {}
    quantization.quantize_static(model, output, Samples(samples, name), calibrate_method=method, **options)
    return {"seconds": time.perf_counter() - start}


def latency(samples: str, name: str, threads: str, runs: str, *models: str) -> Result:
    """Each model's median milliseconds for one sample, with the models taking turns."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    # Otherwise each session's idle threads would spin on, and slow the next one.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    sessions = [onnxruntime.InferenceSession(model, options) for model in models]
    feed = Samples(samples, name).get_next()
    warmup = 3
    times: list[list[float]] = [[] for _ in models]
    for _ in range(warmup + int(runs)):
        for session, own in zip(sessions, times, strict=True):
            start = time.perf_counter()
            session.run(None, feed)
            own.append(1000 * (time.perf_counter() - start))
    return {"ms": [statistics.median(own[warmup:]) for own in times]}


if __name__ == "__main__":
    jobs: list[Callable[..., Result]] = [prepare, floor, percentile, latency]
    with contextlib.redirect_stdout(io.StringIO()):
        printed = {job.__name__: job for job in jobs}[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(printed))
