"""The search, its verdict and its report."""

import itertools
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import planish as package
import pytest
from command_support import PLANISH, build, error, normal, planish, refusal, report, run, weighted_kernels

pytestmark = pytest.mark.usefixtures("workspace")

WIDTH = 1024


def stack(depth=4):
    """Matrix products that are large enough for INT8 to be far faster on any processor."""
    weights = ", ".join(f"float[{WIDTH},{WIDTH}] W{index}" for index in range(depth))
    nodes = " ".join(
        f"[fc{index}] h{index + 1} = Gemm<transB = 1>(h{index}, W{index})" for index in range(depth)
    )
    return f"g (float[N,{WIDTH}] h0, {weights}) => (float[N,{WIDTH}] h{depth}) {{ {nodes} }}"


def deploy(*options):
    return report("deploy", "model.onnx", "--calib", "x.npy", "-o", "out", "--threads", 1, *options)


def precisions():
    return {
        layer["id"]: layer["precision"] for layer in json.loads(Path("out/plan.json").read_text())["layers"]
    }


@pytest.fixture
def x():
    onnx.save(build(stack()), "model.onnx")
    samples = normal(256, WIDTH)
    np.save("x.npy", samples)
    return samples


@pytest.fixture
def x_with_an_outlier(x):
    """One input is so large that 8 bits leave nothing of the others, and no weight reads it."""
    first = normal(WIDTH, WIDTH, seed=1) / 32
    first[:, 0] = 0
    onnx.save(build(stack(), W0=first), "model.onnx")
    x[:, 0] *= 3000
    np.save("x.npy", x)
    return x


def test_delivers_a_faster_build_that_its_plan_makes_again(x):
    result = deploy()
    assert result["verdict"]["quantized"]
    assert result["speedup"] > 1.03
    assert result["held_out"]["estimated_drop"]["points"] <= 1
    assert [result["samples"][part] for part in ("calibration", "search", "held_out")] == [128, 64, 64]
    assert weighted_kernels("out/model.onnx") == (4, 0)
    for layer in result["layers"]["each"]:
        assert layer["ran_in_integers"]
        assert layer["steps_from_simulation"] <= 1
        assert min(layer["sensitivity"], layer["float_ms"], layer["int8_ms"]) > 0

    planish(
        "quantize",
        "model.onnx",
        "--calib",
        "x.npy",
        "--plan",
        "out/plan.json",
        "--no-cache",
        "-o",
        "again.onnx",
    )
    assert Path("again.onnx").read_bytes() == Path("out/model.onnx").read_bytes()


def test_takes_only_the_harmful_layer_out_of_int8(x_with_an_outlier):
    result = deploy("--recovery", "none")
    assert precisions() == {"fc0": "float", "fc1": "int8", "fc2": "int8", "fc3": "int8"}
    assert "too much accuracy" in result["layers"]["in_float"][0]["reason"]
    assert error(run("out/model.onnx", h0=x_with_an_outlier), run("model.onnx", h0=x_with_an_outlier)) < 0.1


def test_respects_skips_and_shapes(x):
    deploy("--skip", "fc2", "--shape", f"1x{WIDTH}", "--recovery", "none")
    assert precisions() == {"fc0": "int8", "fc1": "int8", "fc2": "float", "fc3": "int8"}
    assert onnx.load("out/model.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1


def test_delivers_float_when_nothing_keeps_the_budget(x):
    result = deploy("--max-drop", 0, "--recovery", "none")
    assert not result["verdict"]["quantized"]
    assert "kept the budget of 0 points" in result["verdict"]["text"]
    assert weighted_kernels("out/model.onnx") == (0, 4)
    assert set(precisions().values()) == {"float"}


def test_delivers_float_when_int8_is_no_faster():
    # The one tiny layer is lost beside the conversions of its large input and output.
    model = "g (float[N,1,256,256] x, float[1,1,1,1] W) => (float[N,1,256,256] y) { y = Conv(x, W) }"
    onnx.save(build(model), "model.onnx")
    np.save("x.npy", normal(16, 1, 256, 256))
    result = deploy("--recovery", "none")
    assert not result["verdict"]["quantized"]
    assert "was faster" in result["verdict"]["text"]
    assert weighted_kernels("out/model.onnx")[0] == 0


def test_at_its_time_limit_delivers_what_is_confirmed(x):
    result = deploy("--time-limit", 0.001)
    assert result["verdict"]["timed_out"]
    assert "time limit" in result["verdict"]["text"]
    assert error(run("out/model.onnx", h0=x), run("model.onnx", h0=x)) < 1e-5


def test_stops_when_the_float_model_fails_on_the_labels(x):
    np.savez("wrong.npz", h0=x, labels=np.arange(len(x)))
    message = refusal(
        "deploy", "model.onnx", "--calib", "x.npy", "--eval", "wrong.npz", "-o", "out", "--no-cache"
    )
    assert "wrong.npz" in message
    assert "labels or the preprocessing are wrong" in message


def test_says_so_when_the_evaluation_samples_break_the_budget(x):
    np.save("larger.npy", 20 * x)
    arguments = ["--calib", "x.npy", "--eval", "larger.npy", "--recovery", "none", "--threads", 1]
    verdict = report("deploy", "model.onnx", *arguments, "-o", "out", status=1)["verdict"]
    assert verdict["contradicted"]
    assert "over the budget" in verdict["text"]


def test_the_users_metric_sets_the_budget(x):
    def exactness(outputs, sample):
        assert sample.name.startswith("x.npy[")
        return 100.0 * np.allclose(outputs[0], sample.inputs[0] @ product, atol=1e-3)

    product = run("model.onnx", h0=np.eye(WIDTH, dtype=np.float32))
    result = package.deploy("model.onnx", "out", calib="x.npy", metric=exactness, recovery="none", threads=1)
    assert not result["verdict"]["quantized"]
    assert result["evaluation"]["score"] == 100
    assert "metric=exactness" in result["command"]

    with pytest.raises(ZeroDivisionError):
        package.deploy("model.onnx", "out", calib="x.npy", metric=lambda outputs, sample: 1 / 0)


def test_the_page_stands_alone_and_keeps_names_as_text():
    name = "</script><img src=x>"
    model = build(stack(1))
    model.graph.node[0].name = name
    onnx.save(model, "model.onnx")
    np.save("x.npy", normal(16, WIDTH))
    deploy("--recovery", "none")
    page = Path("out/report.html").read_text()
    assert "<img" not in page
    assert not re.search(r"""(src|href)=["']""", page)
    held = re.search(r'type="application/json">(.*?)</script>', page, re.DOTALL)
    assert json.loads(held[1]) == json.loads(Path("out/report.json").read_text())
    assert json.loads(held[1])["layers"]["each"][0]["id"] == name


def test_after_ctrl_c_the_same_command_goes_on_from_the_cache(x):
    line = [PLANISH, "deploy", "model.onnx", "--calib", "x.npy", "-o", "out", "--threads", "1"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        before = list(itertools.takewhile(lambda stage: "Measuring sensitivity" not in stage, process.stderr))
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    assert "Calibrating...\n" in before
    assert not Path("out/model.onnx").exists()
    cached = {path: path.stat().st_ino for path in Path(os.environ["PLANISH_HOME"]).rglob("fits*")}
    assert cached
    resumed = planish(*line[1:]).stderr
    assert "Calibrating" not in resumed.partition("Measuring sensitivity")[0]
    assert {path: path.stat().st_ino for path in cached} == cached
    assert json.loads(Path("out/report.json").read_text())["verdict"]["quantized"]


def test_tensorrt_takes_symmetric_codes_alone(x):
    options = ["model.onnx", "--target", "tensorrt", "--calib", "x.npy", "-o"]
    assert "no zero points" in refusal("quantize", *options, "a.onnx", "--weights", "asymmetric", status=2)
    assert report("quantize", *options, "int8.onnx", "--recovery", "none")["layers"]["int8"] == 4
    assert report("check", "int8.onnx", "--target", "tensorrt")["findings"] == []
