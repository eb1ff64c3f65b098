"""`planish.onnx` does what the commands do."""

import json
import os
import signal
import threading
from pathlib import Path

import numpy as np
import planish
import pytest
from command_support import contents, report, run, save_classifier, weighted_kernels
from numpy.testing import assert_allclose


@pytest.fixture(autouse=True)
def x(workspace):
    return save_classifier()


def test_quantize_equals_the_command():
    result = planish.onnx.quantize(
        Path("model.onnx"),
        "int8.onnx",
        calib="samples.npz",
        skip="Gemm",
        percentile=99.9,
        samples=16,
        cache=False,
    )
    written = Path("int8.onnx").read_bytes()
    options = ["--skip", "Gemm", "--percentile", 99.9, "--samples", 16, "--no-cache"]
    assert report("quantize", "model.onnx", "--calib", "samples.npz", "-o", "int8.onnx", *options) == result
    assert Path("int8.onnx").read_bytes() == written
    assert weighted_kernels("int8.onnx") == (3, 1)


def test_the_stages_follow_each_other(x):
    assert planish.onnx.check("model.onnx")["supported"]
    assert planish.onnx.plan("model.onnx", "plan.json")["layers"]["int8"] == 4
    assert planish.onnx.transform("model.onnx", "fused.onnx", plan="plan.json")["check"]["compared"]
    planish.onnx.quantize("fused.onnx", "int8.onnx", calib="samples.npz")
    planish.onnx.compile("int8.onnx", "ready.onnx", shape={"x": (2, 3, 8, 8)})
    assert weighted_kernels("ready.onnx") == (4, 0)
    assert planish.onnx.profile("ready.onnx", seconds=0)["shapes"] == {"x": [2, 3, 8, 8]}
    assert planish.onnx.eval("model.onnx", data="samples.npz")["top1"] == 100
    planish.onnx.invoke("ready.onnx", "y.npy", data="samples.npz")
    assert_allclose(np.load("y.npy"), run("int8.onnx", x=x), atol=1e-5)


def test_deploy_returns_its_report():
    result = planish.deploy("model.onnx", "out", calib="samples.npz", threads=1)
    assert result == {**json.loads(Path("out/report.json").read_text()), "output": "out"}


def test_errors_are_exceptions():
    with pytest.raises(planish.Error, match=r"cannot read 'absent\.onnx'"):
        planish.onnx.check("absent.onnx")
    with pytest.raises(planish.UsageError, match="method 'best' is not one of"):
        planish.onnx.plan("model.onnx", "plan.json", method="best")
    with pytest.raises(TypeError, match="unexpected option 'metod'"):
        planish.onnx.plan("model.onnx", "plan.json", metod="mse")
    with pytest.raises(planish.UsageError, match="threads"):
        planish.onnx.profile("model.onnx", threads=-1)


def test_a_file_name_that_is_not_utf8_is_still_named():
    with pytest.raises(planish.Error, match="cannot read 'caf"):
        planish.onnx.check(os.fsdecode(b"caf\xe9.onnx"))


def test_other_threads_run_and_ctrl_c_stops_a_call():
    before = contents()
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        planish.onnx.profile("model.onnx", seconds=600)
    assert contents() == before
