"""Files that are quantized already, and samples that come in batches."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_support import (
    CLASSIFIER,
    build,
    normal,
    planish,
    quantize,
    refusal,
    report,
    save_feeds,
    weighted_kernels,
)

pytestmark = pytest.mark.usefixtures("workspace")

AGAIN = ["int8.onnx", "--calib", "samples.npz", "-o"]


def test_a_skipped_layer_stays_float_through_later_commands():
    quantize(build(CLASSIFIER), "--skip", "body/conv1", x=normal(16, 3, 8, 8))
    planish("transform", "int8.onnx", "-o", "transformed.onnx")
    planish("quantize", *AGAIN, "again.onnx", "--skip", "body/conv1")
    for path in ("int8.onnx", "transformed.onnx", "again.onnx"):
        assert weighted_kernels(path) == (3, 1), path


def test_a_quantized_model_keeps_its_scales_and_is_not_called_float():
    quantize(build(CLASSIFIER), x=normal(16, 3, 8, 8))
    result = report("deploy", *AGAIN, "out")
    assert (result["layers"]["quantized_before"], result["layers"]["float"]) == (4, 0)
    assert "precisions that it came in" in result["verdict"]["text"]
    assert result["held_out"]["outputs"][0]["snr_db"] > 100


def test_a_quantized_model_keeps_its_processor():
    quantize(build(CLASSIFIER), "--processor", "x86-vnni", "--skip", "Gemm", x=normal(4, 3, 8, 8))
    assert "was quantized for x86-vnni" in refusal("quantize", *AGAIN, "again.onnx", "--processor", "any")
    result = report("quantize", *AGAIN, "again.onnx", "--recovery", "none")
    assert result["settings"]["processor"] == "x86-vnni"


def test_a_large_fixed_batch_gets_enough_feeds_for_recovery():
    result = quantize(build(CLASSIFIER.replace("N,", "32,")), "--recovery", "round", x=normal(1000, 3, 8, 8))
    assert (result["samples"], result["recovery"]) == (16 * 32, "round")


def test_deploy_takes_feeds_of_uneven_size_and_its_own_float_plan():
    onnx.save(build(CLASSIFIER), "model.onnx")
    save_feeds([{"x": normal(size, 3, 8, 8, seed=seed)} for seed, size in enumerate([2] * 7 + [200])])
    first = report("deploy", "model.onnx", "--calib", "feeds", "--max-drop", 0, "-o", "out")
    assert not first["verdict"]["quantized"]
    settings = json.loads(Path("out/plan.json").read_text())["settings"]
    assert (settings["recovery"], settings["samples"]) == ("auto", "auto")
    second = report(
        "deploy", "model.onnx", "--calib", "feeds", "--eval", "feeds", "--plan", "out/plan.json", "-o", "out2"
    )
    assert max(build["int8_layers"] for build in second["candidates"]) == 4
    assert not second["evaluation"]["held_out"]


def test_a_shape_reaches_dimensions_of_the_same_name():
    onnx.save(build("g (float[N,T] a, float[N,T] b) => (float[N,T] y) { y = Add(a, b) }"), "model.onnx")
    planish("compile", "model.onnx", "--shape", "a=1x6", "-o", "fixed.onnx")
    assert report("profile", "fixed.onnx", "--seconds", 0)["shapes"] == {"a": [1, 6], "b": [1, 6]}
    message = refusal(
        "compile", "model.onnx", "--shape", "a=1x6", "--shape", "b=1x12", "-o", "no.onnx", status=2
    )
    assert "dimension 'T'" in message


def test_invoke_drops_the_filling_of_a_batch_when_a_scalar_comes_first():
    onnx.save(build("g (float k, float[4,2] x) => (float[4,2] y) { y = Mul(x, k) }"), "model.onnx")
    np.savez("samples.npz", k=np.float32(2), x=normal(6, 2))
    planish("invoke", "model.onnx", "--data", "samples.npz", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), 2 * normal(6, 2))
