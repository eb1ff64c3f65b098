"""A machine with the doubles of tests/doubles in the place of TensorRT, and models to build on it."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from command_support import build, normal, planish, run

DOUBLES = Path(__file__).parents[1] / "doubles"
VERSIONS = ["8.6.1", "10.3.0", "11.1.0"]

MOBILE = """
g (float[N,3,8,8] x, float[16,3,3,3] W1, float[16,1,3,3] W2, float[16,16,1,1] W3, float[16,16,3,3] W4,
   float[20,16] W5, float[20] B5) => (float[N,20] logits) {
  ["stem/conv"] a = Conv<pads = [1,1,1,1]>(x, W1)  b = Relu(a)
  ["body/depthwise"] c = Conv<pads = [1,1,1,1], group = 16>(b, W2)  d = Relu(c)
  ["body/pointwise"] e = Conv(d, W3)  f = Relu(e)
  ["body/conv"] h = Conv<pads = [1,1,1,1]>(f, W4)  ["body/add"] i = Add(h, f)  j = Relu(i)
  ["head/pool"] k = GlobalAveragePool(j)  l = Flatten(k)  ["head/fc"] logits = Gemm<transB = 1>(l, W5, B5)
}"""


def save_mobile():
    onnx.save(build(MOBILE), "model.onnx")
    x = normal(64, 3, 8, 8) + 2 * normal(64, 3, 1, 1, seed=1)
    np.savez("samples.npz", x=x, labels=run("model.onnx", x=x).argmax(1))
    return x


class Board:
    """`variables` are those of the doubles, without their prefix."""

    def __init__(self, folder, version="10.3.0", **variables):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(exist_ok=True)
        self.trtexec, self.python, self.log = (self.folder / name for name in ("trtexec", "python3", "calls"))
        self.log.write_text("")
        subprocess.run(
            ["gcc", "-shared", "-fPIC", DOUBLES / "cuda.c", "-o", self.folder / "libcuda.so.1"], check=True
        )
        own = {"version": version, "log": self.log, **variables}
        words = [
            "env",
            f"PYTHONPATH={DOUBLES}",
            f"LD_LIBRARY_PATH={self.folder}",
            "PYTHONDONTWRITEBYTECODE=1",
        ]
        words += [*(f"DOUBLE_{name.upper()}={value}" for name, value in own.items()), sys.executable]
        for file, more in [(self.trtexec, [str(DOUBLES / "trtexec.py")]), (self.python, [])]:
            file.write_text(f'#!/bin/sh\nexec {shlex.join([*words, *more])} "$@"\n')
            file.chmod(0o755)

    def add(self, *options, name="gpu", address="local://"):
        planish("device", "add", name, address, "--trtexec", self.trtexec, "--python", self.python, *options)
        return self

    def calls(self, flag):
        every = map(json.loads, self.log.read_text().splitlines())
        return [words for words in every if any(word.startswith(flag) for word in words)]
