"""Small models, the `planish` command, and stock ONNX Runtime to judge what it writes."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

PLANISH = Path(sys.executable).with_name("planish")
INTEGER_KERNELS = {"QLinearConv", "QGemm", "QLinearMatMul", "MatMulIntegerToFloat"}
FLOAT_KERNELS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul", "MatMulNBits"}

CLASSIFIER = """
g (float[N,3,8,8] x, float[8,3,3,3] W1, float[8] Gain, float[8] Shift, float[8] Mean, float[8] Var,
   float[8,8,3,3] W2, float[8] B2, float[8,8,3,3] W3, float[5,8] W4, float[5] B4) => (float[N,5] y) {
  ["stem/conv"] a = Conv<pads = [1,1,1,1]>(x, W1)
  ["stem/norm"] b = BatchNormalization(a, Gain, Shift, Mean, Var)
  ["stem/relu"] c = Relu(b)
  ["body/conv1"] d = Conv<pads = [1,1,1,1]>(c, W2, B2)
  ["body/relu1"] e = Relu(d)
  ["body/conv2"] f = Conv<pads = [1,1,1,1]>(e, W3)
  ["body/add"] h = Add(f, c)
  ["body/relu2"] i = Relu(h)
  ["head/pool"] j = GlobalAveragePool(i)
  ["head/flatten"] k = Flatten(j)
  ["head/copy"] l = Identity(k)
  ["head/fc"] y = Gemm<transB = 1>(l, W4, B4)
}"""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def uniform(low, high, *shape, seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def build(text, opset=17, ir_version=8, **weights):
    """A model from ONNX's text format. Inputs that start with a capital become weights, seeded by default."""
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(header + text)
    for seed, port in enumerate([port for port in model.graph.input if port.name[0].isupper()], 100):
        shape = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
        if port.name in weights:
            values = np.broadcast_to(np.float32(weights[port.name]), shape)
        elif port.name.startswith("Var"):
            values = uniform(0.5, 2, *shape, seed=seed)
        else:
            values = normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, port.name))
        model.graph.input.remove(port)
    return model


def save_classifier():
    """Writes model.onnx, and samples.npz with its own answers as labels. Returns the samples."""
    onnx.save(build(CLASSIFIER), "model.onnx")
    x = normal(32, 3, 8, 8)
    np.savez("samples.npz", x=x, labels=run("model.onnx", x=x).argmax(1))
    return x


def planish(*arguments, status=0, prefix=(), timeout=120, **options):
    command = [*prefix, PLANISH, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert result.returncode == status, result.stderr
    return result


def report(*arguments, **options):
    return json.loads(planish(*arguments, "--json", **options).stdout)


def contents(folder="."):
    """Everything under a folder, hidden files too."""
    return {str(path): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def refusal(*arguments, status=1, **options):
    """The message of a command that must fail with one, and change nothing in the current folder."""
    before = contents()
    result = planish(*arguments, status=status, **options)
    lines = [
        line
        for line in result.stderr.splitlines()
        if not line.endswith("...") and not line.startswith("note: ")
    ]
    assert len(lines) == 1, result.stderr
    assert lines[0].startswith("planish: error: ")
    assert result.stdout == ""
    assert contents() == before
    return lines[0]


def port_names(path):
    graph = onnx.load(path, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    return [port.name for port in [*graph.input, *graph.output] if port.name not in weights]


def quantize(model, *options, output="int8.onnx", **samples):
    """Saves `model` as model.onnx and quantizes it, on `samples` or else on the folder `feeds`."""
    onnx.save(model, "model.onnx")
    if samples:
        np.savez("samples.npz", **samples)
    result = report(
        "quantize", "model.onnx", "--calib", "samples.npz" if samples else "feeds", "-o", output, *options
    )
    onnx.checker.check_model(output, full_check=True)
    assert port_names(output) == port_names("model.onnx")
    return result


def save_feeds(feeds):
    Path("feeds").mkdir(exist_ok=True)
    for index, feed in enumerate(feeds):
        np.savez(f"feeds/{index:04}.npz", **feed)


def session(path, optimized=""):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.optimized_model_filepath = optimized
    return onnxruntime.InferenceSession(path, options)


def run(path, **feed):
    outputs = session(path).run(None, feed)
    return outputs[0] if len(outputs) == 1 else outputs


def kernels(path):
    """How often each operator is in the graph that the runtime really executes."""
    with tempfile.TemporaryDirectory() as folder:
        session(path, optimized=f"{folder}/optimized.onnx")
        nodes = onnx.load(f"{folder}/optimized.onnx").graph.node
    # In its blocked layout, the runtime multiplies by a constant with a depthwise Conv.
    return Counter("Mul" if node.name.endswith("_mul_nchwc") else node.op_type for node in nodes)


def weighted_kernels(path):
    """How many convolutions and matrix products the runtime executes in integers, and how many in float."""
    counts = kernels(path)
    return sum(counts[op] for op in INTEGER_KERNELS), sum(counts[op] for op in FLOAT_KERNELS)


def parameters(path, op="QuantizeLinear"):
    """The constant inputs of each node of a kind, by the name of its first input."""
    graph = onnx.load(path).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return {
        node.input[0]: [constants[name] for name in node.input if name in constants]
        for node in graph.node
        if node.op_type == op
    }


def error(found, wanted):
    """The root of the squared error, as a share of that of the signal."""
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
