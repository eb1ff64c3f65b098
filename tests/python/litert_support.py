"""Stock LiteRT to judge the files that Planish writes, and a phone made of tests/doubles/adb.py."""

import json
import shlex
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import planish as api
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from command_support import planish, session

OPERATOR_NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}


def run_file(path, **feed):
    """The outputs by name, through the file's signature."""
    return Interpreter(str(path)).get_signature_runner()(**feed)


def operators(path):
    """The name of each operator, the types of its first input and its result, and that result's name."""
    model = schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())
    graph = model.subgraphs[0]
    types = {schema.TensorType.FLOAT32: "float", schema.TensorType.INT8: "int8"}
    return [
        (
            OPERATOR_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode],
            types.get(graph.tensors[op.inputs[0]].type),
            types.get(graph.tensors[op.outputs[0]].type),
            graph.tensors[op.outputs[0]].name.decode(),
        )
        for op in graph.operators
    ]


def counts(path):
    return Counter(name for name, *_ in operators(path))


def float_operators(path):
    return [op for op in operators(path) if op[1:3] == ("float", "float")]


def convert(model, output="model.tflite", **options):
    if not isinstance(model, str):
        onnx.save(model, "model.onnx")
        model = "model.onnx"
    return api.onnx.compile(model, output, target="litert", **options)


def assert_matches(file, source, tolerance=1e-4, **feed):
    """Each output of the file is that of ONNX Runtime, within a share of its range."""
    reference = session(source)
    found = run_file(file, **feed)
    for port, wanted in zip(reference.get_outputs(), reference.run(None, feed), strict=True):
        assert (found[port.name].shape, found[port.name].dtype) == (wanted.shape, wanted.dtype)
        reach = max(np.abs(wanted.astype(np.float64)).max(), 1e-6)
        np.testing.assert_allclose(found[port.name], wanted, rtol=0, atol=tolerance * reach)


class Phones:
    """`states` is what adb says of each serial. `variables` are those of the double, without their prefix."""

    def __init__(self, folder, states=None, **variables):
        self.folder = Path(folder).absolute()
        self.storage, self.adb, self.log = (self.folder / name for name in ("storage", "adb", "calls"))
        self.storage.mkdir(parents=True, exist_ok=True)
        self.log.write_text("")
        doubles = Path(__file__).parents[1] / "doubles"
        own = {"phones": json.dumps({"R5C": "device"} if states is None else states), "log": self.log}
        words = ["env", *(f"DOUBLE_{name.upper()}={value}" for name, value in (own | variables).items())]
        self.program = self.folder / "android_benchmark_model"
        for file, script, start in [(self.adb, "adb.py", words), (self.program, "benchmark_model.py", [])]:
            command = shlex.join([*start, sys.executable, "-B", str(doubles / script)])
            file.write_text(f'#!/bin/sh\nexec {command} "$0" "$@"\n')
        self.adb.chmod(0o755)

    def add(self, *options, serial="R5C"):
        paths = ["--adb", self.adb, "--benchmark-model", self.program, "--folder", self.storage]
        planish("device", "add", "phone", f"adb://{serial}", *paths, *options)
        return self

    def benchmarks(self):
        """The flags of each run of benchmark_model."""
        return [words for words in map(json.loads, self.log.read_text().splitlines()) if words[0][:2] == "--"]
