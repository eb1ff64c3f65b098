"""Ways in which quantizers are known to fail, each on its smallest model, judged by stock ONNX Runtime."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_support import (
    build,
    contents,
    error,
    kernels,
    normal,
    parameters,
    planish,
    quantize,
    refusal,
    report,
    run,
    save_feeds,
    uniform,
    weighted_kernels,
)
from numpy.testing import assert_allclose

pytestmark = pytest.mark.usefixtures("workspace")
every_method = pytest.mark.parametrize("method", ["minmax", "percentile", "entropy", "mse"])


def product(size):
    text = f"g (float[N,{size}] x, float[{size},{size}] W) => (float[N,{size}] y) {{ y = MatMul(x, W) }}"
    return build(text, W=np.eye(size))


def assert_close_to_float(limit=0.05, **feed):
    assert error(run("int8.onnx", **feed), run("model.onnx", **feed)) < limit


def test_detector_scores_survive_beside_pixel_coordinates():
    model = build("""g (float[N,8,4,4] x, float[4,8,1,1] Box, float[2,8,1,1] Score) => (float[N,6,4,4] y)
        <float size = {640}> {
          a = Conv(x, Box)  b = Sigmoid(a)  ["decode"] boxes = Mul(b, size)
          c = Conv(x, Score)  scores = Sigmoid(c)
          ["join"] y = Concat<axis = 1>(boxes, scores)
        }""")
    x = uniform(-2, 2, 64, 8, 4, 4)
    quantize(model, x=x)
    assert weighted_kernels("int8.onnx") == (2, 0)
    assert np.abs(run("int8.onnx", x=x) - run("model.onnx", x=x))[:, 4:].max() < 0.02

    planish("plan", "model.onnx", "-o", "plan.json")
    layers = {layer["id"]: layer for layer in json.loads(Path("plan.json").read_text())["layers"]}
    assert layers["decode"]["precision"] == layers["join"]["precision"] == "float"
    assert layers["join"]["reason"] == "it makes an output of the model"


def test_one_head_for_coordinates_and_scores_keeps_its_scores():
    text = """g (float[N,8,4,4] x, float[8,8,1,1] W, float[6,8,1,1] Head) => (float[N,6,4,4] y) {
        a = Conv(x, W)  ["head"] y = Conv(a, Head) }"""
    head = normal(6, 8, 1, 1) * np.reshape([100, 100, 100, 100, 0.1, 0.1], (6, 1, 1, 1))
    x = uniform(-1, 1, 64, 8, 4, 4)
    result = quantize(build(text, Head=head), x=x)
    assert [layer["id"] for layer in result["layers"]["in_float"]] == ["head"]
    assert np.abs(run("int8.onnx", x=x) - run("model.onnx", x=x))[:, 4:].max() < 0.02


def test_pairs_of_products_fit_16_bits_whatever_the_host():
    model = build("g (float[N,64] x, float[64,16] W) => (float[N,16] y) { y = MatMul(x, W) }", W=1)
    quantize(model, x=uniform(0, 1, 64, 64))
    ((codes, _, _),) = [p for p in parameters("int8.onnx", "DequantizeLinear").values() if len(p) == 3]
    assert 2 * 255 * np.abs(codes.astype(int)).max() < 2**15
    assert_allclose(run("int8.onnx", x=np.ones((1, 64), np.float32)), 64, rtol=0.01)
    metadata = {entry.key: entry.value for entry in onnx.load("int8.onnx").metadata_props}
    assert json.loads(metadata["planish.build"])["settings"]["processor"] == "any"


def test_an_ordinary_bias_beside_tiny_weights_fits_int32():
    text = """g (float[N,1,4,4] x, float[2,1,1,1] W, float[2] B, float[2,2,1,1] Next)
        => (float[N,2,4,4] y, float[N,2,4,4] z) { y = Conv(x, W, B)  z = Conv(y, Next) }"""
    x = uniform(0, 127.5, 16, 1, 4, 4)
    quantize(build(text, W=np.reshape([1e-7, 1], (2, 1, 1, 1)), B=[5, -4.5]), x=x)
    assert weighted_kernels("int8.onnx") == (2, 0)
    assert_allclose(run("int8.onnx", x=x)[0][:, 0], 5, atol=127.5 / 255)


@pytest.mark.parametrize("activations", ["asymmetric", "symmetric"])
@pytest.mark.parametrize("second_user", [False, True])
@pytest.mark.parametrize(("clamp", "top"), [("Relu(a)", 8), ("Clip(a, zero, six)", 6)])
def test_a_clamp_keeps_its_effect(clamp, top, second_user, activations):
    text = f"""g (float[N,4] x, float[4,4] W1, float[4,4] W2)
        => (float[N,4] y {", float[N,4] z" * second_user})
        <float zero = {{0}}, float six = {{6}}> {{
          a = Gemm(x, W1)  b = {clamp}  y = Gemm(b, W2)  {"z = Gemm(a, W2)" * second_user} }}"""
    quantize(build(text, W1=np.eye(4), W2=np.eye(4)), "--activations", activations, x=uniform(-8, 8, 128, 4))
    assert weighted_kernels("int8.onnx") == (2 + second_user, 0)
    x = np.float32([[-1, -0.5, 0.5, 8]])
    y, *unclamped = run("int8.onnx", x=x)
    y = y.ravel()
    assert_allclose(y[:2], 0, atol=0.01)
    assert_allclose(y[2:], [0.5, top], atol=0.15)
    assert_allclose(unclamped, [x] * second_user, atol=0.15)


@pytest.mark.parametrize("masking", ["Add(s, Mask)", "Where(visible, s, Mask)"])
@pytest.mark.parametrize("hidden", [np.finfo(np.float32).min, -np.inf, -10000])
def test_an_attention_mask_takes_no_part_in_any_range(hidden, masking):
    text = f"""g (float[N,4,8] x, float[8,8] Q, float[8,8] K, float[8,8] V, float[8,8] Out, float[4] Mask)
        => (float[N,4,4] p, float[N,4,8] y) <bool[4] visible = {{1, 1, 1, 0}}> {{
          q = MatMul(x, Q)  k = MatMul(x, K)  v = MatMul(x, V)  t = Transpose<perm = [0,2,1]>(k)
          s = MatMul(q, t)  m = {masking}  p = Softmax(m)  c = MatMul(p, v)  y = MatMul(c, Out) }}"""
    x = uniform(-1, 1, 64, 4, 8)
    quantize(build(text, Mask=[0, 0, 0, hidden]), x=x)
    assert weighted_kernels("int8.onnx")[0] == 4
    assert all(0 < scale < 1 for scale, _ in parameters("int8.onnx").values())
    found, wanted = run("int8.onnx", x=x)[0], run("model.onnx", x=x)[0]
    assert not found[..., 3].any()
    assert_allclose(found, wanted, atol=0.02)


def test_a_spelled_out_layer_norm_becomes_one_node():
    text = """g (float[1,8] x) => (float[1,8] y) <float two = {2}, float epsilon = {1e-5}> {
        m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)  s = Pow(d, two)  v = ReduceMean<axes = [-1]>(s)
        e = Add(v, epsilon)  r = Sqrt(e)  y = Div(d, r) }"""
    onnx.save(build(text, opset=13), "model.onnx")
    planish("compile", "model.onnx", "-o", "out.onnx")
    assert [node.op_type for node in onnx.load("out.onnx").graph.node] == ["LayerNormalization"]
    assert_allclose(run("out.onnx", x=np.float32([[300, -300] * 4])), [[1, -1] * 4], atol=1e-5)


@every_method
def test_a_range_keeps_its_negative_side(method):
    quantize(product(16), "--method", method, x=uniform(-4, 1, 128, 16))
    scale, zero_point = parameters("int8.onnx")["x"]
    assert_allclose(scale * (np.array([0, 255]) - zero_point), [-4, 1], atol=0.15)
    assert_allclose(run("int8.onnx", x=np.full((1, 16), -3, np.float32)), -3, atol=0.03)


@every_method
def test_scales_depend_on_neither_batching_nor_order(method):
    model = build("g (float[N,3,8,8] x, float[4,3,3,3] W) => (float[N,4,6,6] y) { y = Conv(x, W) }")
    x = normal(6, 3, 8, 8) * np.float32([0.01, 1, 1, 1, 1, 1]).reshape(6, 1, 1, 1)
    found = []
    for batch, order in [(1, 1), (1, -1), (2, 1), (3, -1), (6, 1)]:
        shutil.rmtree("feeds", ignore_errors=True)
        save_feeds({"x": part} for part in np.split(x[::order], 6 // batch))
        assert not quantize(model, "--method", method, "--no-cache")["cached"]
        found.append(parameters("int8.onnx"))
    assert len(found[0]) == 2
    assert all(other == found[0] for other in found)


def test_counts_go_on_past_what_a_float_can_count():
    # 2^25 values share one bin. If its count stopped at 2^24, the 2,048 large ones would pass 0.01% of all.
    text = """g (float[1,2048] x, float[2048,1] W) => (float[1,2048] first, float[128,1] y)
        <int64[2] rows = {127, 2048}> {
          half = ConstantOfShape<value = float[1] {0.999}>(rows)
          first = Identity(x)  all = Concat<axis = 0>(x, half)  y = MatMul(all, W) }"""
    x = np.full((128, 2048), 0.999, np.float32)
    x[0] = np.arange(2048)
    quantize(build(text), "--method", "percentile", "--percentile", 99.99, x=x)
    scale, zero_point = parameters("int8.onnx")["all"]
    assert (scale * 255, zero_point) == (pytest.approx(1, rel=0.01), 0)


@pytest.mark.parametrize("ir_version", [3, 7])
def test_weights_that_are_also_inputs_are_frozen(ir_version):
    text = """g (float[N,3,8,8] x, float[4,3,3,3] W, float[4] Gain, float[4] Shift, float[4] Mean,
        float[4] Var) => (float[N,4,6,6] y) {
          a = Conv(x, W)  y = BatchNormalization(a, Gain, Shift, Mean, Var) }"""
    model = build(text, opset=9, ir_version=ir_version)
    for weight in model.graph.initializer:
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        )
    x = normal(32, 3, 8, 8)
    result = quantize(model, x=x)
    assert any("constant" in note for note in result["notes"])
    assert [port.name for port in onnx.load("int8.onnx").graph.input] == ["x"]
    assert weighted_kernels("int8.onnx") == (1, 0)
    assert "BatchNormalization" not in kernels("int8.onnx")
    assert_close_to_float(x=x)


def test_both_branches_of_an_if_still_run_and_are_reported():
    model = build("""g (float[1,8] x, bool c, float[8,8] First, float[8,8] W) => (float[1,8] y) {
          a = MatMul(x, First)  h = Relu(a)
          ["choice"] y = If(c) <
            then_branch = t () => (float[1,8] p) { ["taken"] p = MatMul(h, W) },
            else_branch = e () => (float[1,8] r) { ["never"] q = MatMul(h, W)  r = Neg(q) }>
        }""")
    x = uniform(-1, 1, 64, 8)
    result = quantize(model, x=x, c=np.array(True))
    assert result["layers"]["int8"] == 1
    reasons = {layer["id"]: layer["reason"] for layer in result["layers"]["in_float"]}
    assert reasons.keys() == {"taken", "never"}
    assert all("inside If node 'choice'" in reason for reason in reasons.values())
    for c in (True, False):
        assert_close_to_float(x=x[:1], c=np.array(c))


def test_a_loop_reads_a_quantized_tensor_from_outside():
    model = build("""g (float[1,4,4,4] x, float[4,4,1,1] First, float[4,4,1,1] W) => (float[1,4,4,4] y)
        <int64 rounds = {2}, bool go = {1}> {
          a = Conv(x, First)  h = Relu(a)
          y = Loop(rounds, go, x) <body = b (int64 i, bool on, float[1,4,4,4] s)
            => (bool still, float[1,4,4,4] t) {
            still = Identity(on)  ["inner"] u = Conv(h, W)  t = Add(s, u) }>
        }""")
    x = uniform(-1, 1, 32, 4, 4, 4)
    result = quantize(model, x=x)
    assert [layer["id"] for layer in result["layers"]["in_float"]] == ["inner"]
    assert kernels("int8.onnx")["QLinearConv"] == 1
    assert_close_to_float(x=x[:1])


@every_method
def test_calibration_takes_no_more_memory_for_more_samples(method):
    pairs = "".join(f"c{n} = Conv(r{n}, W)  r{n + 1} = Relu(c{n})  " for n in range(4))
    text = f"""g (float[1,16,1,1] x, float[16,16,1,1] W) => (float[1,16,128,128] r4)
        <int64[4] size = {{1, 16, 128, 128}}> {{ r0 = Expand(x, size)  {pairs} }}"""
    onnx.save(build(text), "model.onnx")
    np.save("x.npy", normal(256, 16, 1, 1))

    # A child's ru_maxrss starts at its parent's size, so its parent has to be small.
    start = "import os, sys; child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)"
    parent = [sys.executable, "-S", "-c", f"{start}; print(os.wait4(child, 0)[2].ru_maxrss)"]

    def peak(samples):
        options = ["--calib", "x.npy", "--method", method, "--samples", samples, "-o", "int8.onnx"]
        # Recovery keeps samples between layers, up to a limit of its own.
        options += ["--recovery", "none"]
        return int(planish("quantize", "model.onnx", *options, prefix=parent).stdout.split()[-1])

    assert peak(256) < 1.1 * peak(8)


@every_method
def test_samples_may_differ_in_length(method):
    save_feeds({"x": uniform(-1, 1, 1, length, 8, seed=seed)} for seed, length in enumerate([3, 7, 5] * 8))
    quantize(
        build("g (float[1,T,8] x, float[8,8] W) => (float[1,T,8] y) { y = MatMul(x, W) }"), "--method", method
    )
    assert onnx.load("int8.onnx").graph.input[0].type.tensor_type.shape.dim[1].dim_param == "T"
    assert weighted_kernels("int8.onnx") == (1, 0)
    assert_close_to_float(x=uniform(-1, 1, 1, 11, 8))


@pytest.mark.parametrize("sample", [0, 3])
@pytest.mark.parametrize(("value", "culprit"), [(0, "'logs'"), (-1, "'logs'"), (np.nan, "input 'x'")])
def test_a_value_that_is_not_finite_is_traced_to_its_sample_and_tensor(value, culprit, sample):
    text = """g (float[N,8] x, float[8,8] W1, float[8,8] W2) => (float[N,8] y) {
        logs = Log(x)  a = MatMul(logs, W1)  y = MatMul(a, W2) }"""
    onnx.save(build(text), "model.onnx")
    x = uniform(1, 2, 8, 8)
    x[sample, 5] = value
    np.save("x.npy", x)
    message = refusal("quantize", "model.onnx", "--calib", "x.npy", "-o", "int8.onnx")
    assert f"x.npy[{sample}]" in message
    assert culprit in message


def test_external_weights_are_found_beside_the_model_and_left_alone():
    text = """g (float[N,64] x, float[64,64] W1, float[64,64] W2) => (float[N,64] y) {
        a = MatMul(x, W1)  y = MatMul(a, W2) }"""
    Path("source").mkdir()
    onnx.save(build(text), "source/model.onnx", save_as_external_data=True, location="weights.bin")
    before = contents("source")
    x = uniform(-1, 1, 32, 64)
    np.save("x.npy", x)
    planish("transform", "source/model.onnx", "-o", "out/fused.onnx")
    planish("quantize", "source/model.onnx", "--calib", "x.npy", "-o", "out/int8.onnx")
    assert contents("source") == before

    wanted = run("source/model.onnx", x=x)
    shutil.rmtree("source")
    assert error(run("out/fused.onnx", x=x), wanted) < 1e-5
    assert error(run("out/int8.onnx", x=x), wanted) < 0.05


@pytest.mark.parametrize("bias", [0, -100])
def test_dead_channels_and_tensors_get_usable_scales(bias):
    text = """g (float[N,4,4,4] x, float[4,4,1,1] W1, float[4] B1, float[4,4,1,1] W2, float[4] B2)
        => (float[N,4,4,4] y) { a = Conv(x, W1, B1)  b = Relu(a)  y = Conv(b, W2, B2) }"""
    x = uniform(-1, 1, 32, 4, 4, 4)
    quantize(build(text, W1=normal(4, 4, 1, 1) * np.reshape([0, 1e-9, 1, 1], (4, 1, 1, 1)), B1=bias), x=x)
    scales = np.hstack([scale for *_, scale, _ in parameters("int8.onnx", "DequantizeLinear").values()])
    assert np.isfinite(scales).all()
    assert scales.min() >= np.finfo(np.float32).smallest_normal
    assert weighted_kernels("int8.onnx") == (2, 0)
    assert_close_to_float(x=x)


@pytest.mark.parametrize("pad", [0, 1])
@pytest.mark.parametrize(("inputs", "each", "group"), [(3, 8, 1), (4, 4, 1), (4, 3, 2)])
def test_conv_transpose_is_right_in_every_output_channel(inputs, each, group, pad):
    outputs = each * group
    text = f"""g (float[N,3,4,4] x, float[{inputs},3,1,1] W, float[{inputs},{each},3,3] Up,
        float[{outputs}] B) => (float[N,{outputs},H,H] y) {{
          a = Conv(x, W)  ["up"] y = ConvTranspose<group = {group}, pads = {[pad] * 4}>(a, Up, B) }}"""
    up = normal(inputs, each, 3, 3) * np.logspace(-3, 1, each).reshape(each, 1, 1)
    x = uniform(-1, 1, 32, 3, 4, 4)
    result = quantize(build(text, Up=up, B=1e-4), x=x)
    assert [layer["id"] for layer in result["layers"]["in_float"]] == ["up"]
    found, wanted = run("int8.onnx", x=x), run("model.onnx", x=x)
    assert max(error(found[:, channel], wanted[:, channel]) for channel in range(outputs)) < 0.05


BRANCH = "{0} c{1} = Conv(x, W{1})  {0} t{1} = Transpose<perm = [0,1,3,2]>(c{1})"
FUNCTION = """<domain: "local", opset_import: ["" : 17]> Branch (x, W) => (t) {
    ["conv"] c = Conv(x, W)  t = Transpose<perm = [0,1,3,2]>(c) }"""


@pytest.mark.parametrize(
    "body",
    [
        BRANCH.format("", 1) + BRANCH.format("", 2) + "}",
        BRANCH.format('["conv"]', 1) + BRANCH.format('["conv"]', 2) + "}",
        "t1 = local.Branch(x, W1)  t2 = local.Branch(x, W2) }" + FUNCTION,
    ],
    ids=["empty", "repeated", "function"],
)
def test_every_node_gets_a_stable_name_of_its_own(body):
    head = """g (float[N,3,4,4] x, float[4,3,1,1] W1, float[4,3,1,1] W2)
        => (float[N,4,4,4] t1, float[N,4,4,4] t2) {"""
    x = uniform(-1, 1, 32, 3, 4, 4)
    quantize(build(head + body), x=x)
    nodes = onnx.load("int8.onnx").graph.node
    assert len({node.name for node in nodes} - {""}) == len(nodes)
    assert weighted_kernels("int8.onnx") == (2, 0)

    second = [node.name for node in nodes if node.op_type == "Conv"][1]
    result = quantize(build(head + body), "--skip", second, x=x)
    assert [layer["id"] for layer in result["layers"]["in_float"]] == [second]
    assert weighted_kernels("int8.onnx") == (1, 1)


def test_an_old_opset_is_converted_and_keeps_its_meaning():
    text = """g (float[N,3,4,4] x, float[4,3,1,1] W) => (float[N,4,8,8] y) <float[4] scales = {1, 1, 2, 2}> {
        a = Conv(x, W)  b = Upsample<mode = "nearest">(a, scales)
        c = Clip<min = -0.5, max = 1.0>(b)  y = Softmax<axis = 1>(c) }"""
    x = uniform(-1, 1, 32, 3, 4, 4)
    quantize(build(text, opset=9, ir_version=4), x=x)
    assert weighted_kernels("int8.onnx") == (1, 0)
    assert_allclose(run("int8.onnx", x=x).sum((1, 2, 3)), 1, rtol=1e-4)
    assert_close_to_float(0.02, x=x)
    assert report("transform", "model.onnx", "-o", "fused.onnx")["check"]["relative_error"] < 1e-5
