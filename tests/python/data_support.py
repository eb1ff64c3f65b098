"""Runs the C++ readers through tests/data/tools/dump_feeds.cpp, which `make test` builds."""

import json
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

ROOT = Path(__file__).parents[2]
DUMP_FEEDS = ROOT / "build/release/tests/data/dump_feeds"


class DataError(Exception):
    pass


def port(name, dtype, *dims):
    return [name, np_dtype_to_tensor_dtype(np.dtype(dtype)), dims]


def load(source, *inputs, scores=10, preprocess=None, **options):
    """The stacked feeds by input name, and each sample's name and label."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "feeds.npz"
        job = {"source": source, "inputs": inputs, "outputs": [port("y", "float32", -1, scores)], **options}
        if preprocess is not None:
            job["metadata"] = {"planish.preprocess": json.dumps({"version": 1, **preprocess})}
        command = [DUMP_FEEDS, json.dumps({**job, "output": output}, default=str)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 1 and result.stderr.count("\n") == 1:
            raise DataError(result.stderr)
        assert (result.returncode, result.stderr) == (0, "")
        with np.load(output) as arrays:
            return SimpleNamespace(**arrays, **json.loads(result.stdout))
