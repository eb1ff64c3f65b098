"""INT8 files, their ports, and the commands on real LiteRT."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from command_support import (
    CLASSIFIER,
    build,
    error,
    normal,
    parameters,
    planish,
    quantize,
    refusal,
    report,
    run,
)
from litert_support import assert_matches, convert, counts, float_operators, operators, run_file
from tensorrt_support import save_mobile

pytestmark = pytest.mark.usefixtures("workspace")

TARGET = ["--target", "litert"]
GATED = """
g (float[N,3,12,12] x, float[16,3,3,3] W1, float[16] B1, float[16,1,3,3] W2, float[8,16,1,1] W3,
   float[16,8,1,1] W4, float[16,16,1,1] W5, float[10,16] W6) => (float[N,10] y) {
  a = Conv<pads = [1,1,1,1], strides = [2,2]>(x, W1, B1)  b = HardSwish(a)
  c = Conv<pads = [1,1,1,1], group = 16>(b, W2)  s = Sigmoid(c)  d = Mul(c, s)
  p = GlobalAveragePool(d)  q = Conv(p, W3)  r = Relu(q)  t = Conv(r, W4)  u = HardSigmoid(t)  e = Mul(d, u)
  f = Conv(e, W5)  h = Add(f, b)  i = GlobalAveragePool(h)  j = Flatten(i)  y = Gemm<transB = 1>(j, W6)
}"""
SEGMENTER = """
g (float[N,3,12,12] x, float[8,3,3,3] W1, float[8,8,3,3] W2, float[8,4,2,2] W3, float[5,28,1,1] W4)
   => (float[N,5,12,12] y) <float[4] twice = {1,1,2,2}> {
  a = Conv<pads = [1,1,1,1]>(x, W1)  b = LeakyRelu<alpha = 0.1>(a)
  c = MaxPool<kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]>(b)
  d = Conv<pads = [1,1,1,1]>(c, W2)  e = Tanh(d)
  f = AveragePool<kernel_shape = [3,3], pads = [1,1,1,1], count_include_pad = 1>(e)
  h = ConvTranspose<strides = [2,2]>(f, W3)  i = Relu(h)
  j = Resize<mode = "linear">(f, , twice)  k = Resize(e, , twice)
  l = Concat<axis = 1>(b, i, j, k)  y = Conv(l, W4)
}"""
ENCODER = """
g (float[N,9,32] x, float[32] Var, float[32] Shift, float[32,64] W1, float[64] B1, float[64,32] W2)
   => (float[N,9,32] y) {
  ["norm"] a = LayerNormalization(x, Var, Shift)  ["up"] b = MatMul(a, W1)  c = Add(b, B1)
  ["gelu"] d = Gelu(c)  ["down"] e = MatMul(d, W2)  ["skip"] y = Add(e, x)
}"""


def to_int8(text, shape, *options):
    x = normal(24, *shape) + normal(24, shape[0], *[1] * (len(shape) - 1), seed=1)
    quantize(build(text, opset=20, ir_version=9), *TARGET, *options, x=x)
    convert("int8.onnx")
    return x


@pytest.mark.parametrize("recovery", ["none", "equalize,clip,round,bias"])
@pytest.mark.parametrize(
    ("text", "shape"), [(CLASSIFIER, (3, 8, 8)), (GATED, (3, 12, 12)), (SEGMENTER, (3, 12, 12))]
)
def test_a_convolutional_network_runs_wholly_in_integers_as_simulated(text, shape, recovery):
    x = to_int8(text, shape, "--recovery", recovery)
    assert float_operators("model.tflite") == []
    names = [name for name, *_ in operators("model.tflite")]
    assert (names.count("DEQUANTIZE"), names.index("TRANSPOSE")) == (1, 1)
    assert names.count("TRANSPOSE") == (2 if text is SEGMENTER else 1)
    found = np.concatenate([run_file("model.tflite", x=row[None])["y"] for row in x])
    assert error(found, run("int8.onnx", x=x)) < 0.6 * error(found, run("model.onnx", x=x)) < 0.05


def test_the_file_carries_the_scales_of_the_onnx_model():
    to_int8(CLASSIFIER, (3, 8, 8))
    wanted = {(float(scale), int(zero)) for scale, zero in parameters("int8.onnx").values()}
    tensors = Interpreter("model.tflite").get_tensor_details()
    results = {name for *_, kind, name in operators("model.tflite") if kind == "int8"}
    assert {tensor["quantization"] for tensor in tensors if tensor["name"] in results} == wanted
    weights = parameters("int8.onnx", "DequantizeLinear")["body/conv1/weight"]
    assert any(np.array_equal(tensor["quantization_parameters"]["scales"], weights[1]) for tensor in tensors)


def test_a_linear_on_floats_is_dynamic_unless_asked_otherwise():
    x = to_int8(ENCODER, (9, 32))
    assert "QUANTIZE" not in counts("model.tflite")
    assert_matches("model.tflite", "model.onnx", 0.02, x=x[:1])
    layers = report("profile", "model.tflite", "--runs", 3)["layers"]
    assert [layer["name"] for layer in layers if layer["integer"]] == ["up", "down"]
    to_int8(ENCODER, (9, 32), "--dynamic", "none")
    assert [op[1:3] for op in operators("model.tflite") if op[0] == "FULLY_CONNECTED"] == [
        ("int8", "int8")
    ] * 2
    assert_matches("model.tflite", "model.onnx", 0.05, x=x[:1])


def test_a_patch_embedding_is_dynamic():
    text = "g (float[N,3,8,8] x, float[8,3,4,4] W) => (float[N,8,2,2] y) { y = Conv<strides = [4,4]>(x, W) }"
    x = to_int8(text, (3, 8, 8))
    assert "QUANTIZE" not in counts("model.tflite")
    assert_matches("model.tflite", "model.onnx", 0.02, x=x[:1])


def test_convolutions_can_be_dynamic_too():
    x = to_int8(GATED, (3, 12, 12), "--dynamic", "all")
    assert "QUANTIZE" not in counts("model.tflite")
    assert_matches("model.tflite", "model.onnx", 0.02, x=x[:1])
    layers = report("profile", "model.tflite", "--runs", 3)["layers"]
    assert sum(layer["integer"] for layer in layers) == 5


@pytest.mark.parametrize(
    ("taps", "stride", "pad"), [(7, 2, 3), (3, 2, 1), (3, 2, 0), (4, 4, 0), (5, 3, 1), (2, 4, 2)]
)
def test_a_stem_reads_the_pixels_of_one_stride_as_channels(taps, stride, pad):
    text = f"""g (float[N,3,12,12] x, float[8,3,{taps},{taps}] W) => (float[N,8,?,?] y) {{
      y = Conv<strides = [{stride},{stride}], pads = {[pad] * 4}>(x, W) }}"""
    x = to_int8(text, (3, 12, 12), "--recovery", "none", "--dynamic", "none")
    shapes = [tensor["shape"] for tensor in Interpreter("model.tflite").get_tensor_details()]
    assert any(len(shape) == 4 and (shape[0], shape[3]) == (8, 3 * stride) for shape in shapes)
    assert_matches("model.tflite", "int8.onnx", 0.01, x=x[:1])


def test_the_plan_lists_each_float_operator():
    to_int8(ENCODER, (9, 32), "--skip", "down")
    planish("plan", "model.onnx", *TARGET, "--skip", "down", "-o", "plan.json")
    layers = {layer["id"]: layer for layer in json.loads(Path("plan.json").read_text())["layers"]}
    assert [name for name, layer in layers.items() if layer["precision"] == "float"] == [
        "norm",
        "gelu",
        "down",
        "skip",
    ]
    assert "takes and gives floats" in layers["up"]["reason"]
    assert {name.split("/")[0] for *_, name in float_operators("model.tflite")} == {*layers, "y"} - {"skip"}


@pytest.mark.parametrize("kind", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_ports_have_the_type_and_layout_that_were_asked_for(kind, layout):
    x = to_int8(SEGMENTER, (3, 12, 12))[:1]
    usual = run_file("model.tflite", x=x)["y"]
    result = convert("int8.onnx", "other.tflite", io_type=kind, io_layout=layout)
    (given,), (made,) = result["inputs"], result["outputs"]
    assert (given["name"], given["type"], made["name"], made["type"]) == ("x", kind, "y", kind)
    assert counts("other.tflite")["TRANSPOSE"] == (0 if layout == "nhwc" else 2)
    order = (0, 2, 3, 1) if layout == "nhwc" else (0, 1, 2, 3)
    stored = x.transpose(order)
    if kind != "float32":
        limits = np.iinfo(kind)
        stored = np.clip(np.rint(stored / given["scale"]) + given["zero_point"], limits.min, limits.max)
    found = run_file("other.tflite", x=stored.astype(kind))["y"].astype(np.float32)
    found = (found - made.get("zero_point", 0)) * made.get("scale", 1)
    assert error(found, usual.transpose(order)) < 0.005
    # Planish's own commands go on taking the source's samples.
    np.save("x.npy", x)
    planish("invoke", "other.tflite", "--data", "x.npy", "-o", "y.npy")
    assert error(np.load("y.npy"), usual) < 0.005


def test_q_dq_from_other_targets_converts_too():
    x = normal(16, 3, 8, 8)
    for target in ["onnxruntime", "tensorrt"]:
        quantize(build(CLASSIFIER), "--target", target, x=x)
        convert("int8.onnx")
        assert_matches("model.tflite", "int8.onnx", 0.03, x=x[:1])
        assert ("CONV_2D", "int8") in [op[:2] for op in operators("model.tflite")]


def test_a_layer_with_only_its_weights_quantized_keeps_its_float_input():
    text = """g (float[1,2] x) => (float[1,2] y) <int8[2,2] codes = {0,0,100,-50}, float step = {0.01}> {
      w = DequantizeLinear(codes, step)  y = MatMul(x, w) }"""
    convert(build(text))
    np.testing.assert_allclose(run_file("model.tflite", x=np.float32([[300, 0.4]]))["y"], [[0.4, -0.2]], 1e-5)


@pytest.mark.parametrize("kind", ["int8", "uint8"])
@pytest.mark.parametrize(
    "nodes",
    [
        "m = Pad(q, pads, zero)  y = DequantizeLinear(m, step, zero)",
        "m = Tile(q, repeats)  y = DequantizeLinear(m, step, zero)",
        "m = Clip(q, zero, top)  y = DequantizeLinear(m, step, zero)",
        "r = QuantizeLinear(x, fine, zero)  m = Concat<axis = 0>(q, r)  y = DequantizeLinear(m, step, zero)",
        "d = DequantizeLinear(q, step, zero)  s = Sigmoid(d) "
        "r = QuantizeLinear(s, fine)  y = DequantizeLinear(r, fine)",
    ],
)
def test_what_other_tools_do_with_codes_keeps_its_meaning(kind, nodes):
    constants = f"float step = {{0.1}}, float fine = {{1e-4}}, {kind} zero = {{90}}, {kind} top = {{100}}, "
    constants += "int64[4] pads = {0,1,0,2}, int64[2] repeats = {2,1}"
    nodes = "q = QuantizeLinear(x, step, zero) " + nodes
    convert(build(f"g (float[1,8] x) => (float[?,?] y) <{constants}> {{ {nodes} }}"))
    assert_matches("model.tflite", "model.onnx", 0.01, x=np.linspace(-7, 2, 8, dtype=np.float32)[None])


def test_bytes_that_are_no_codes_are_plain_numbers():
    text = """g (uint8[6] x, float[6] z) => (bool[6] y, uint8[6] s, uint8[6] q)
      <uint8 two = {2}, float step = {0.1}> {
      y = Greater(x, two)  s = Add(x, two)  q = QuantizeLinear(z, step, two) }"""
    convert(build(text))
    assert_matches("model.tflite", "model.onnx", x=np.uint8([0, 1, 2, 3, 200, 255]), z=normal(6) * 9)


SHUFFLED = """
g (float[1,3,6,6] x, float[8,3,1,1] W1, float[8,3,1,1] W2, float[4,16,3,3] W3) => (float[1,4,4,4] y)
   <int64[5] groups = {1,2,8,6,6}, int64[4] whole = {1,16,6,6}> {
  a = Conv(x, W1)  b = Relu(a)  c = Conv(x, W2)  d = Concat<axis = 1>(b, c)
  e = Reshape(d, groups)  f = Transpose<perm = [0,2,1,3,4]>(e)  h = Reshape(f, whole)  y = Conv(h, W3)
}"""


def test_a_concat_and_a_shuffle_cost_one_operator_each():
    x = to_int8(SHUFFLED, (3, 6, 6))
    for source in ["model.onnx", "int8.onnx"]:
        convert(source, io_layout="nhwc")
        found = counts("model.tflite")
        assert (found["TRANSPOSE"], found["ADD"], found["RELU"], found["QUANTIZE"]) == (
            1,
            0,
            0,
            source != "model.onnx",
        )
        convert(source)
        assert_matches("model.tflite", source, 0.01, x=x[:1])


def test_a_module_computes_what_its_file_does():
    import planish as api
    import torch
    from planish.litert import LITERT_PATTERNS
    from planish.quantize import quantize as quantize_module
    from torch import nn

    torch.manual_seed(0)
    x = torch.randn(16, 5, 32)
    fused = api.transform(
        nn.Sequential(nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 8)), x[:1], LITERT_PATTERNS
    )
    module = quantize_module(
        fused.model, forward_loop=lambda model: [model(part) for part in x.split(2)]
    ).eval()
    api.export(module, "int8.onnx")
    (given,) = convert("int8.onnx")["inputs"]
    assert float_operators("model.tflite") == []
    (found,) = run_file("model.tflite", **{given["name"]: x[:1].numpy()}).values()
    assert error(found, module(x[:1]).detach().numpy()) < 0.005


def test_sizes_are_fixed_by_shape_or_refused():
    onnx.save(
        build("g (float[N,3,H,W] x, float[4,3,1,1] W) => (float[N,4,H,W] y) { y = Conv(x, W) }"), "model.onnx"
    )
    compiling = ["compile", "model.onnx", *TARGET, "-o", "model.tflite"]
    assert "pass --shape x=DIMS" in refusal(*compiling, status=2)
    assert "one size" in refusal(*compiling, "--shape", "1x3x4x4:1x3x4x4:2x3x4x4", status=2)
    assert "--shape x=DIMS" in planish("check", "model.onnx", *TARGET, status=1).stdout
    assert report(*compiling, "--shape", "2x3x5x4")["outputs"][0]["shape"] == [2, 4, 5, 4]
    assert "[2, 3, 5, 4]" in refusal("profile", "model.tflite", "--shape", "1x3x5x4")


@pytest.mark.parametrize(
    ("arguments", "words", "status"),
    [
        (["compile", *TARGET, "-o", "model.bin"], "ends in .tflite", 2),
        (["compile", "-o", "model.tflite"], "needs --target litert", 2),
        (["compile", *TARGET, "--io-type", "int8", "-o", "m.tflite"], "no integer layer", 1),
        (["compile", "--io-layout", "nhwc", "-o", "m.onnx"], "for --target litert", 2),
        (["plan", *TARGET, "--weights", "asymmetric", "-o", "plan.json"], "must be symmetric", 2),
        (["plan", "--dynamic", "all", "-o", "plan.json"], "no dynamic layers", 2),
    ],
)
def test_wrong_usage_is_refused(arguments, words, status):
    save_mobile()
    assert words in refusal(arguments[0], "model.onnx", *arguments[1:], status=status)


def test_without_litert_a_file_is_written_but_not_run(monkeypatch):
    save_mobile()
    monkeypatch.setenv("PLANISH_LITERT", "/none")
    assert report("compile", "model.onnx", *TARGET, "-o", "model.tflite")["check"] == {"compared": False}
    assert "pip install 'ai-edge-litert" in refusal("profile", "model.tflite")


def test_a_damaged_file_is_refused():
    save_mobile()
    convert("model.onnx")
    Path("cut.tflite").write_bytes(Path("model.tflite").read_bytes()[:300])
    Path("other.tflite").write_bytes(Path("model.onnx").read_bytes())
    assert "cut short" in refusal("profile", "cut.tflite")
    assert "not a .tflite file" in refusal("eval", "other.tflite", "--data", "samples.npz")


def as_another_tools(path, change=lambda model: None):
    """Without Planish's record or a signature, and with a free batch."""
    import flatbuffers

    model = schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())
    model.metadata = model.signatureDefs = None
    graph = model.subgraphs[0]
    given = graph.tensors[graph.inputs[0]]
    given.shapeSignature = [-1, *given.shape[1:]]
    change(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    Path("foreign.tflite").write_bytes(builder.Output())


def test_a_file_from_elsewhere_is_profiled_and_run():
    text = """g (float[1,4,6,6] x, float[8,4,3,3] W1, float[8,8,1,1] W2) => (float[1,8,4,4] y) {
      ["first"] a = Conv(x, W1)  ["odd"] b = Sign(a)  ["second"] y = Conv(b, W2) }"""
    convert(build(text))
    as_another_tools("model.tflite")
    result = report("profile", "foreign.tflite", "--runs", 5, "--shape", "3x4x6x6", "--threads", 1)
    assert (result["runs"], result["shapes"]) == (5, {"x": [3, 4, 6, 6]})
    assert result["delegation"] == {"delegate": "XNNPACK", "share": "partial", "partitions": 2}
    assert [layer["name"] for layer in result["layers"] if "layout" not in layer["name"]] == [
        "first",
        "odd",
        "second",
        "y",
    ]
    assert any("only a part" in warning for warning in result["warnings"])
    np.save("x.npy", normal(3, 4, 6, 6))
    assert (
        report("eval", "foreign.tflite", "--data", "x.npy", "--reference", "model.onnx")["outputs"][0][
            "snr_db"
        ]
        > 80
    )

    def make_custom(model):
        (code,) = [code for code in model.operatorCodes if code.builtinCode == schema.BuiltinOperator.SIGN]
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
        code.customCode = "edgetpu-custom-op"

    as_another_tools("model.tflite", make_custom)
    assert "edgetpu-custom-op" in refusal("profile", "foreign.tflite")


WIDE = """
g (float[N,32,28,28] x, float[64,32,3,3] W1, float[64,64,3,3] W2, float[10,64] W3) => (float[N,10] logits) {
  a = Conv<pads = [1,1,1,1]>(x, W1)  b = Relu(a)  c = Conv<pads = [1,1,1,1]>(b, W2)  d = Relu(c)
  e = GlobalAveragePool(d)  f = Flatten(e)  logits = Gemm<transB = 1>(f, W3) }"""


def test_deploy_measures_and_delivers_the_file():
    onnx.save(build(WIDE), "model.onnx")
    np.save("samples.npy", normal(48, 32, 28, 28) + normal(48, 32, 1, 1, seed=1))
    deploying = ["deploy", "model.onnx", *TARGET, "--calib", "samples.npy", "--eval", "samples.npy"]
    result = report(*deploying, "--max-drop", 10, "--threads", 1, "-o", "out")
    assert result["device"]["runtime"].startswith("litert 2.")
    assert any(candidate["int8_layers"] == 3 for candidate in result["candidates"])
    assert result["layers"]["not_run_in_integers"] == []
    assert result["delivered"]["size_bytes"] == Path("out/model.tflite").stat().st_size
    for layer in result["layers"]["each"]:
        assert layer["precision"] == "float" or layer["steps_from_simulation"] <= 1
    judged = report(
        "eval", "out/model.tflite", "--data", "samples.npy", "--reference", "model.onnx", "--metric", "top1"
    )
    assert judged["kl_divergence"] == pytest.approx(result["evaluation"]["kl_divergence"], abs=1e-9)


def test_device_test_runs_both_trials():
    result = report("device", "test", "local", *TARGET)
    assert [(model["agrees"], model["ran_in_integers"]) for model in result["models"]] == [
        (True, 4),
        (True, 2),
    ]
