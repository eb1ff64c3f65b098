"""What each command does with good input."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_support import (
    CLASSIFIER,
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
    save_classifier,
    weighted_kernels,
)
from numpy.testing import assert_allclose

COMMANDS = [
    "import",
    "check",
    "plan",
    "transform",
    "quantize",
    "compile",
    "profile",
    "eval",
    "invoke",
    "deploy",
]
QUANTIZE = ["quantize", "model.onnx", "--calib", "samples.npz", "-o", "int8.onnx"]


@pytest.fixture(autouse=True)
def x(workspace):
    return save_classifier()


def test_help_lists_every_command():
    lines = planish("--help").stdout.splitlines()
    assert set(COMMANDS) <= {line.split()[0] for line in lines if line.strip()}
    assert "a command is needed" in refusal(status=2)
    assert planish("--version").stdout.startswith("planish 0.")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_that_parses(command):
    text = planish(command, "--help").stdout
    assert "--json" in text
    example = shlex.split(text.split("Example:")[1])
    assert example[:2] == ["planish", command]
    if command != "import":
        Path("model.onnx").unlink()
        assert f"cannot read '{example[2]}'" in refusal(*example[1:])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["quantise"], "quantise"),
        (["plan", "model.onnx"], "--output"),
        (["check", "model.onnx", "--target", "abacus"], "onnxruntime"),
        (["check", "model.onnx", "--processor", "z80"], "x86-vnni"),
        ([*QUANTIZE, "--method", "best"], "minmax, percentile, entropy, mse"),
        ([*QUANTIZE, "--samples", "0"], "samples '0'"),
        ([*QUANTIZE, "--percentile", "nan"], "percentile 'nan'"),
        (["profile", "model.onnx", "--threads", "0"], "--threads"),
        (["profile", "model.onnx", "--method", "guess"], "layerwise"),
        (["profile", "model.onnx", "--shape", "x=1x3xbig"], "'big' is not a size"),
    ],
)
def test_wrong_usage_has_status_2(arguments, cause):
    assert cause in refusal(*arguments, status=2)
    assert cause in report(*arguments, status=2)["error"]


def test_a_failure_is_one_json_object_too():
    assert report("check", "absent.onnx", status=1) == {
        "error": "cannot read 'absent.onnx': No such file or directory"
    }


def test_check_passes_a_plain_model():
    result = report("check", "model.onnx", "--target", "onnxruntime")
    assert (result["supported"], result["findings"]) == (True, [])
    assert planish("check", "model.onnx").stdout.endswith("runs model.onnx\n")


def test_check_lists_every_unsupported_node_with_a_remedy():
    text = """g (float[2] x, double[1,1,4,4] d, double[1,1,1,1] w)
        => (float[2] y, float[2] z, double[1,1,4,4] e) {
        ["first"] a = local.Mystery(x)  ["fine"] b = Relu(a)  ["second"] y = local.Mystery(b)
        ["third"] z = local.Riddle(x)  ["wide"] e = Conv(d, w) }"""
    onnx.save(build(text), "odd.onnx")
    result = report("check", "odd.onnx", status=1)
    remedies = {finding["node"]: finding["remedy"] for finding in result["findings"]}
    assert remedies.keys() == {"first", "second", "third", "wide"}
    assert "standard operators" in remedies["third"]
    assert "cast its inputs" in remedies["wide"]
    assert planish("check", "odd.onnx", status=1).stdout.count("remedy: ") == 4
    assert "planish check" in refusal("compile", "odd.onnx", "-o", "out.onnx")


def test_check_warns_of_weights_that_saturate():
    planish(*QUANTIZE, "--processor", "x86-vnni")
    findings = report("check", "int8.onnx")["findings"]
    assert [(finding["severity"], finding["op"]) for finding in findings] == [
        ("warning", op) for op in ("Conv", "Conv", "Conv", "Gemm")
    ]
    assert report("check", "int8.onnx", "--processor", "x86-vnni")["findings"] == []


def test_transform_writes_groups_that_stock_runtimes_load(x):
    result = report("transform", "model.onnx", "-o", "fused.onnx")
    assert result["check"]["compared"]
    assert result["groups"]["FusedConvBNAct"] >= 1
    onnx.checker.check_model("fused.onnx", full_check=True)
    assert "FusedConvBNAct_0" in {node.op_type for node in onnx.load("fused.onnx").graph.node}
    assert_allclose(run("fused.onnx", x=x), run("model.onnx", x=x), atol=1e-5)


@pytest.mark.parametrize("processor", ["any", "x86-avx2"])
@pytest.mark.parametrize("granularity", ["per-channel", "per-tensor"])
@pytest.mark.parametrize("weights", ["symmetric", "asymmetric"])
@pytest.mark.parametrize("activations", ["symmetric", "asymmetric"])
def test_every_scheme_runs_as_integer_kernels(x, activations, weights, granularity, processor):
    model = build(CLASSIFIER, W2=normal(8, 8, 3, 3) / 9 + 0.05)
    scheme = ["--activations", activations, "--weights", weights, "--granularity", granularity]
    quantize(model, *scheme, "--processor", processor, x=x + 0.5)
    executed = kernels("int8.onnx")
    assert [executed[op] for op in ("QLinearConv", "QLinearAdd", "QGemm", "QuantizeLinear")] == [3, 1, 1, 1]
    assert error(run("int8.onnx", x=x + 0.5), run("model.onnx", x=x + 0.5)) < 0.03

    _, scale, zero_point = parameters("int8.onnx", "DequantizeLinear")["body/conv1/weight"]
    assert scale.size == (8 if granularity == "per-channel" else 1)
    assert zero_point.any() == (weights == "asymmetric")
    zero_points = {int(zero_point) for _, zero_point in parameters("int8.onnx").values()}
    assert (zero_points == {0, 128}) == (activations == "symmetric")


@pytest.mark.parametrize(
    ("globs", "skipped"),
    [
        (["body/conv1"], ["body/conv1"]),
        (["body/*"], ["body/conv1", "body/conv2"]),
        (["Gemm"], ["head/fc"]),
        (["stem/norm"], ["stem/conv"]),
        (["stem/conv", "*fc"], ["stem/conv", "head/fc"]),
        (["body/relu1"], ["body/conv1"]),
        (["*"], ["stem/conv", "body/conv1", "body/conv2", "head/fc"]),
    ],
)
def test_skipped_layers_run_in_float(x, globs, skipped):
    result = report(*QUANTIZE, *[f"--skip={glob}" for glob in globs])
    assert [layer["id"] for layer in result["layers"]["in_float"]] == skipped
    assert weighted_kernels("int8.onnx") == (4 - len(skipped), len(skipped))
    assert error(run("int8.onnx", x=x), run("model.onnx", x=x)) < 0.03


@pytest.mark.parametrize(
    "between",
    ["Identity(a)", "Relu(a)", "MaxPool<kernel_shape = [1,1]>(a)", "Transpose<perm = [0,1,3,2]>(a)"],
)
def test_a_skipped_conv_between_integer_ones_runs_in_float(between):
    text = f"""g (float[N,4,4,4] x, float[4,4,1,1] W1, float[4,4,1,1] W2, float[4] B, float[4,4,1,1] W3)
        => (float[N,4,4,4] y) {{
          a = Conv(x, W1)  b = {between}  ["middle"] c = Conv(b, W2, B)  y = Conv(c, W3) }}"""
    quantize(build(text), "--skip", "middle", x=normal(16, 4, 4, 4))
    assert weighted_kernels("int8.onnx") == (2, 1)


@pytest.mark.parametrize("rows", ["N", "4", "1,4", "N,4"])
@pytest.mark.parametrize("skipped", [0, 1])
def test_linear_layers_run_as_planned_whether_or_not_their_shapes_are_fixed(rows, skipped):
    text = f"""g (float[{rows},8] x, float[8,8] W, float[8] B) => (float[{rows},8] y) {{
        a = MatMul(x, W)  b = Add(a, B)  ["middle"] c = MatMul(b, W)  d = Add(c, B)
        e = MatMul(d, W)  f = Add(e, B)  h = Relu(f)  y = Tanh(h) }}"""
    quantize(build(text), *["--skip=middle"] * skipped, x=normal(16, 4, 8) if "," in rows else normal(16, 8))
    assert weighted_kernels("int8.onnx") == (3 - skipped, skipped)


def test_a_skip_that_matches_nothing_is_refused():
    message = refusal(*QUANTIZE, "--skip", "conv9")
    assert "'conv9' matches no layer" in message
    assert "stem/conv" in message


def test_quantize_is_repeatable_and_reuses_its_statistics():
    assert not report(*QUANTIZE)["cached"]
    first = Path("int8.onnx").read_bytes()
    assert report(*QUANTIZE)["cached"]
    assert Path("int8.onnx").read_bytes() == first
    assert not report(*QUANTIZE, "--no-cache")["cached"]
    assert Path("int8.onnx").read_bytes() == first
    assert report(*QUANTIZE, "--method", "entropy")["cached"]
    fewer = report(*QUANTIZE, "--samples", 20)
    assert (fewer["samples"], fewer["cached"]) == (20, False)


def test_quantizing_twice_changes_no_result(x):
    planish(*QUANTIZE, "--skip", "Gemm")
    planish("quantize", "int8.onnx", "--calib", "samples.npz", "-o", "again.onnx")
    assert weighted_kernels("again.onnx") == (4, 0)
    assert error(run("again.onnx", x=x), run("model.onnx", x=x)) < 0.03


def test_compile_folds_and_fixes_shapes(x):
    assert report("compile", "model.onnx", "--shape", "x=2x3x8x8", "-o", "ready.onnx")["check"]["compared"]
    model = onnx.load("ready.onnx")
    assert not model.functions
    assert not {"BatchNormalization", "Identity"} & {node.op_type for node in model.graph.node}
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2
    assert_allclose(run("ready.onnx", x=x[:2]), run("model.onnx", x=x[:2]), atol=1e-5)


def test_compile_keeps_integer_kernels_and_records_the_usual_shape():
    planish(*QUANTIZE)
    planish("compile", "int8.onnx", "--shape", "x=1x3x8x8:4x3x8x8:9x3x8x8", "-o", "ready.onnx")
    assert kernels("ready.onnx") == kernels("int8.onnx")
    assert report("profile", "ready.onnx", "--seconds", 0)["shapes"] == {"x": [4, 3, 8, 8]}


@pytest.mark.parametrize("method", ["layerwise", "model", "wall"])
def test_profile(method):
    planish(*QUANTIZE)
    arguments = ["profile", "int8.onnx", "--method", method, "--threads", 1, "--seconds", 0.01]
    result = report(*arguments)
    assert 0 < result["latency_ms"]["median"] <= result["latency_ms"]["p99"]
    assert result["throughput_qps"] == pytest.approx(1000 / result["latency_ms"]["mean"], rel=0.2)
    convolutions = [layer for layer in result["layers"] if layer["op"] == "QLinearConv" and layer["integer"]]
    assert len(convolutions) == (3 if method == "layerwise" else 0)
    assert any("stands in" in warning for warning in result["warnings"]) == (method == "model")
    assert "Latency: mean" in planish(*arguments).stdout


def test_profile_asks_for_sizes_that_the_model_leaves_free():
    onnx.save(build("g (float[N,T] x) => (float[N,T] y) { y = Exp(x) }"), "free.onnx")
    assert "--shape x=" in refusal("profile", "free.onnx")
    assert report("profile", "free.onnx", "--shape", "2x5", "--seconds", 0)["shapes"] == {"x": [2, 5]}


def test_invoke_writes_the_outputs_in_order(x):
    wanted = run("model.onnx", x=x)
    for output in ("y.npy", "y.npz", "y"):
        assert report("invoke", "model.onnx", "--data", "samples.npz", "-o", output)["samples"] == 32
    assert_allclose(np.load("y.npy"), wanted, atol=1e-5)
    assert_allclose(np.load("y.npz")["y"], wanted, atol=1e-5)
    assert_allclose(
        np.vstack([np.load(path)["y"] for path in sorted(Path("y").iterdir())]), wanted, atol=1e-5
    )
    assert "not an empty folder" in refusal("invoke", "model.onnx", "--data", "samples.npz", "-o", "y")


def test_invoke_leaves_out_what_fills_a_fixed_batch(x):
    onnx.save(build(CLASSIFIER.replace("[N,", "[5,")), "five.onnx")
    planish("invoke", "five.onnx", "--data", "samples.npz", "-o", "y.npy")
    assert_allclose(np.load("y.npy"), run("model.onnx", x=x), atol=1e-5)


def test_eval_scores_labels(x):
    labels = np.load("samples.npz")["labels"]
    labels[:8] = (labels[:8] + 1) % 5
    np.savez("val.npz", x=x, labels=labels)
    assert report("eval", "model.onnx", "--data", "val.npz")["top1"] == 75
    assert "75.00%" in planish("eval", "model.onnx", "--data", "val.npz").stdout


def test_deploy_ends_with_its_table_and_writes_what_it_measured(x):
    text = planish(
        "deploy", "model.onnx", "--calib", "samples.npz", "--eval", "samples.npz", "-o", "out"
    ).stdout
    (header,) = [line for line in text.splitlines() if line.startswith("Variant")]
    assert all(title in header for title in ("Top-1", "Top-5", "Latency", "Throughput", "Speed-up", "Size"))
    assert {"out/model.onnx", "out/plan.json", "out/report.json"} <= contents("out").keys()
    written = json.loads(Path("out/report.json").read_text())
    assert written["target"] == "onnxruntime"
    assert written["delivered"]["size_bytes"] == Path("out/model.onnx").stat().st_size
    right = run("out/model.onnx", x=x).argmax(1) == np.load("samples.npz")["labels"]
    assert written["evaluation"]["top1"] == pytest.approx(100 * right.mean())
