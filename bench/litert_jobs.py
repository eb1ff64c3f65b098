"""The parts of litert.py that run .tflite files, whoever made them, one to a process.

Usage: litert_jobs.py JOB ARGUMENT...
Each prints one JSON object. Samples are float32 NCHW, and are put into each file's own layout and type.
"""

import json
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import interpreter

Result = dict[str, Any]
# It has no annotations.
Interpreter: Any = interpreter.Interpreter
WORKERS = 2
BLOCK_SECONDS = 0.1


class Runner:
    """One file on one thread, with XNNPACK, which the interpreter applies by default."""

    def __init__(self, path: str, sample: Any) -> None:
        self.interpreter = Interpreter(path, num_threads=1)
        self.interpreter.allocate_tensors()
        [self.input] = self.interpreter.get_input_details()
        [self.output] = self.interpreter.get_output_details()
        self.layout = "nchw" if tuple(self.input["shape"][1:]) == sample.shape else "nhwc"

    def __call__(self, sample: Any) -> Any:
        values = sample.transpose(1, 2, 0) if self.layout == "nhwc" else sample
        if self.input["dtype"] != np.float32:
            scale, zero = self.input["quantization"]
            limits = np.iinfo(self.input["dtype"])
            values = np.clip(np.rint(values / scale) + zero, limits.min, limits.max)
        self.interpreter.set_tensor(
            self.input["index"], np.ascontiguousarray(values[None], self.input["dtype"])
        )
        self.interpreter.invoke()
        found = self.interpreter.get_tensor(self.output["index"]).ravel()
        if found.dtype == np.float32:
            return found
        scale, zero = self.output["quantization"]
        return (found.astype(np.float32) - zero) * scale


def channels_last(samples: str, output: str) -> Result:
    rows = np.load(samples)
    np.save(output, np.ascontiguousarray(rows.transpose(0, 2, 3, 1)))
    return {"shape": rows.shape[1:]}


def describe(model: str, samples: str) -> Result:
    """Run the file once, and give its interface and its operators."""
    sample = np.load(samples, mmap_mode="r")[0]
    runner = Runner(model, sample)
    runner(sample)
    operators = Counter(node["op_name"] for node in runner.interpreter._get_ops_details())
    return {
        "layout": runner.layout,
        "type": np.dtype(runner.input["dtype"]).name,
        "partitions": operators.pop("DELEGATE", 0),
        "operators": dict(operators.most_common()),
    }


def score(model: str, samples: str, original: str, images: str, reference: str) -> Result:
    import accuracy_jobs

    def outputs(rows: Any) -> list[Any]:
        runner = Runner(model, rows[0])
        return [runner(row) for row in rows]

    # The interpreter releases Python's lock while it runs.
    with ThreadPoolExecutor(WORKERS) as pool:
        parts = pool.map(outputs, np.array_split(np.load(samples, mmap_mode="r"), WORKERS))
        found = np.stack([row for part in parts for row in part])
    if not np.isfinite(found).all():
        sys.exit("its outputs are not finite")
    path = Path(model).with_suffix(".npy")
    np.save(path, found)
    return accuracy_jobs.score(original, images, reference, str(path))


def latency(samples: str, rounds: str, *models: str) -> Result:
    """Each file's median milliseconds for one sample, with the files taking turns in short blocks."""
    sample = np.load(samples, mmap_mode="r")[0]
    runners = [Runner(model, sample) for model in models]
    times: list[list[float]] = [[] for _ in models]
    for _ in range(int(rounds)):
        for runner, own in zip(runners, times, strict=True):
            # Not timed: it sets the input, and refills the caches after the other files.
            runner(sample)
            end = time.perf_counter() + BLOCK_SECONDS
            while (start := time.perf_counter()) < end:
                runner.interpreter.invoke()
                own.append(1000 * (time.perf_counter() - start))
    return {"ms": [statistics.median(own) for own in times], "version": version("ai-edge-litert")}


if __name__ == "__main__":
    jobs: dict[str, Any] = {job.__name__: job for job in (channels_last, describe, score, latency)}
    print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))
