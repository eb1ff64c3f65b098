"""The files for each version of TensorRT, as ONNX Runtime computes them."""

import numpy as np
import onnx
import pytest
from command_support import CLASSIFIER, build, error, normal, planish, quantize, refusal, report, run
from onnx.reference import ReferenceEvaluator

pytestmark = pytest.mark.usefixtures("workspace")

ENCODER = """
g (float[N,6,32] x, float[32] Gain, float[32,64] W1, float[64] B1, float[64,32] W2) => (float[N,32] y)
  <int64[1] rows = {1}> {
  a = LayerNormalization(x, Gain)  b = MatMul(a, W1)  c = Add(b, B1)  d = Gelu(c)  e = MatMul(d, W2)
  f = Add(e, x)  y = ReduceMean<keepdims = 0>(f, rows)
}"""
MODELS = {
    "classifier": (lambda: build(CLASSIFIER), normal(32, 3, 8, 8)),
    "encoder": (lambda: build(ENCODER, opset=20, ir_version=9), normal(32, 6, 32)),
}


def types():
    """Of each node's first result, by the node's name."""
    graph = onnx.shape_inference.infer_shapes(onnx.load("int8.onnx"), strict_mode=True).graph
    known = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}
    return {
        node.name: (node.op_type, onnx.TensorProto.DataType.Name(known[node.output[0]]))
        for node in graph.node
    }


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("version", "opset", "flags", "floats"),
    [
        ("8.6", 17, "--fp16 --int8 ", "FLOAT"),
        ("10.0", 17, "--fp16 --int8 ", "FLOAT"),
        ("10", 20, "--fp16 --int8 ", "FLOAT"),
        ("11", 20, "", "FLOAT16"),
    ],
)
def test_each_version_gets_its_form(name, version, opset, flags, floats):
    make, x = MODELS[name]
    target = ["--target", "tensorrt", "--target-version", version]
    result = quantize(make(), *target, x=x)
    timing = "" if version == "11" else "--useCudaGraph --useSpinWait --noDataTransfers"
    assert (
        result["build_command"]
        == f"trtexec --onnx=int8.onnx --saveEngine=int8.engine {flags}{timing}".strip()
    )
    assert onnx.load("int8.onnx").opset_import[0].version == opset
    assert report("check", "int8.onnx", *target)["findings"] == []
    assert {
        kind for op, kind in types().values() if op in ("Conv", "Gemm", "MatMul", "DequantizeLinear")
    } == {floats}
    assert [op for op, _ in types().values()].count("Cast") == (2 if floats == "FLOAT16" else 0)
    planish("invoke", "int8.onnx", "--data", "samples.npz", "-o", "y.npy")
    assert np.load("y.npy").dtype == np.float32
    assert error(np.load("y.npy"), run("model.onnx", x=x)) < 0.05
    reference = ReferenceEvaluator(onnx.version_converter.convert_version(onnx.load("int8.onnx"), 20))
    assert error(np.load("y.npy"), reference.run(None, {"x": x})[0]) < 0.01


@pytest.mark.parametrize("version", ["8.6", "10.3", "11"])
def test_what_would_overflow_stays_in_fp32(version):
    text = """
    g (float[N,32] x, float[32,32] W1, float[32,32] W2, float[32] Gain, float[32,32] W3) => (float[N,32] y) {
      [first] a = Gemm(x, W1)  b = Tanh(a)  [huge] c = Gemm(b, W2)  [norm] d = LayerNormalization(c, Gain)
      e = Tanh(d)  [last] y = Gemm(e, W3) }"""
    x = normal(32, 32)
    result = quantize(
        build(text, W2=2e4 * normal(32, 32, seed=1)),
        "--target",
        "tensorrt",
        "--target-version",
        version,
        "--recovery",
        "none",
        x=x,
    )
    assert any("stay in FP32" in note and "huge" in note for note in result["notes"])
    if version == "8.6":
        assert "--precisionConstraints=obey --layerPrecisions=huge:fp32,norm:fp32 " in result["build_command"]
        return
    assert ("--stronglyTyped" in result["build_command"]) == (version == "10.3")
    assert [types()[name][1] for name in ("first", "huge", "norm", "last")] == [
        "FLOAT16",
        "FLOAT",
        "FLOAT",
        "FLOAT16",
    ]
    planish("invoke", "int8.onnx", "--data", "samples.npz", "-o", "y.npy")
    assert error(np.load("y.npy"), run("model.onnx", x=x)) < 0.1


def test_a_version_is_part_of_the_plan_and_only_for_tensorrt():
    onnx.save(build(CLASSIFIER), "model.onnx")
    planish("plan", "model.onnx", "--target", "tensorrt", "--target-version", "8.6.1", "-o", "plan.json")
    assert (
        quantize(build(CLASSIFIER), "--plan", "plan.json", x=normal(8, 3, 8, 8))["settings"]["target_version"]
        == "8.6"
    )
    assert "takes no target version" in refusal("check", "model.onnx", "--target-version", "11", status=2)
    assert (
        "would run in FP32"
        in planish("check", "model.onnx", "--target", "tensorrt", "--target-version", "11").stdout
    )
