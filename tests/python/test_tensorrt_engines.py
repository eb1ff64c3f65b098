"""Engines, on the doubles of trtexec and of TensorRT's bindings."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_support import build, error, normal, planish, refusal, report, run, save_feeds
from device_support import processes, started, wait_until
from planish.compile import TensorRTCompiler
from planish.core import Device, HubContext, TrtexecConfig
from planish.invoke import TensorRTInvoker
from planish.profile import ProfileError, ProfilingMethod, TensorRTProfiler
from tensorrt_support import VERSIONS, Board, save_mobile

pytestmark = pytest.mark.usefixtures("workspace")

ON_GPU = ["--target", "tensorrt", "--device", "gpu"]
DEPLOY = ["deploy", "model.onnx", "--calib", "samples.npz", "--max-drop", 20, "-o", "out"]
COMPILE = ["compile", "model.onnx", *ON_GPU, "-o", "model.engine"]


@pytest.fixture
def board(tmp_path_factory):
    return lambda *arguments, **variables: Board(tmp_path_factory.mktemp("board"), *arguments, **variables)


def precisions(result):
    return {layer["id"]: layer["precision"] for layer in result["layers"]["each"]}


@pytest.mark.parametrize("version", VERSIONS)
def test_deploy_compares_int8_with_fp16(board, version):
    x, gpu = save_mobile(), board(version).add()
    result = report(*DEPLOY, *ON_GPU, "--eval", "samples.npz")
    assert version.startswith(result["settings"]["target_version"])
    assert result["float"]["name"] == "FP16 baseline"
    assert result["float"]["latency_ms"]["median"] == pytest.approx(1.02)
    assert result["speedup"] == pytest.approx(1.02 / 0.66)
    assert result["float"]["timed_with"] == result["delivered"]["timed_with"]
    assert "--int8" not in result["float"]["built_with"]
    assert result["float"]["evaluation"]["top1"] > 95
    assert [name for name, kind in precisions(result).items() if kind == "float"] == ["body/depthwise"]
    assert sum(layer.get("ran_in_integers", False) for layer in result["layers"]["each"]) == 4
    assert result["delivered"]["reformats"]["count"] == 3
    assert len(gpu.calls("--onnx")) == result["engines_built"] <= 6
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(
        [*result["files"], "plan.json", "report.json", "report.html"]
    )
    assert report("check", "out/model.onnx", *ON_GPU)["findings"] == []
    planish("invoke", "out/model.engine", "--data", "samples.npz", "--device", "gpu", "-o", "y.npy")
    assert 0 < error(np.load("y.npy"), run("model.onnx", x=x)) < 0.05


def test_the_search_takes_depthwise_layers_where_they_are_faster(board):
    save_mobile()
    board(depthwise_cost=1).add("--folder", Path("remote").absolute())
    printed = planish(*DEPLOY, *ON_GPU)
    result = json.loads(Path("out/report.json").read_text())
    assert set(precisions(result).values()) == {"int8"}
    assert "the others take up to" in printed.stderr
    assert "FP16 baseline" in printed.stdout
    [cache] = Path("remote/timing-caches").iterdir()
    assert cache.read_text() == "+" * result["engines_built"]
    again = report(
        "quantize", "model.onnx", "--calib", "samples.npz", "--plan", "out/plan.json", "-o", "again.onnx"
    )
    assert again["layers"]["float"] == 0


@pytest.mark.parametrize("most", [2, 3, 6])
def test_a_tight_budget_takes_no_more_builds_than_allowed(board, most):
    save_mobile()
    gpu = board().add()
    result = report(
        *DEPLOY[:4], "--max-drop", 0.001, "--recovery", "none", "--max-builds", most, "-o", "out", *ON_GPU
    )
    assert len(gpu.calls("--onnx")) <= most
    assert all(build["within_budget"] for build in result["candidates"] if build["delivered"])
    assert not result["candidates"][1]["within_budget"]
    assert result["candidates"][1]["speedup"] is None


def test_times_are_not_shared_out_where_the_engine_hides_its_layers(board):
    save_mobile()
    board("8.6.1", one_layer=1).add("--trtexec-argument=--best")
    result = report(*DEPLOY, *ON_GPU)
    assert result["layers"]["int8"] == 4
    assert not any(key.endswith("_ms") for layer in result["layers"]["each"] for key in layer)
    assert any("hides many layers" in note for note in result["notes"])
    assert "--best" not in result["float"]["built_with"]


@pytest.mark.parametrize(("layer", "quantized"), [("body/depthwise", True), ("body/conv", False)])
def test_a_failed_build_leaves_the_best_one_so_far(board, layer, quantized):
    save_mobile()
    board(no_kernel=layer).add()
    result = report(*DEPLOY, *ON_GPU)
    assert result["verdict"]["quantized"] == quantized
    assert any("ended early" in note and layer in note for note in result["notes"])


def test_a_layer_that_the_builder_kept_in_fp16_is_reported(board):
    save_mobile()
    board(no_int8="body/conv").add()
    assert (
        "body/conv: planned in INT8, but ran in float" in planish(*DEPLOY, *ON_GPU, "--max-builds", 2).stdout
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_without_tensorrt_deploy_writes_files_and_commands(board, version):
    save_mobile()
    nowhere = {"env": {**os.environ, "PATH": f"{board(version, capability='').folder}:{os.environ['PATH']}"}}
    printed = planish(*DEPLOY, "--target", "tensorrt", "--target-version", version, **nowhere).stdout
    assert "Latency was not measured" in printed
    assert "Speed-up" not in printed
    result = json.loads(Path("out/report.json").read_text())
    assert result["files"] == ["model.onnx", "baseline.onnx"]
    assert result["speedup"] is result["device"] is result["delivered"]["latency_ms"] is None
    assert result["evaluation"]["simulated"]
    assert result["verdict"]["quantized"]
    assert not any(key.endswith("_ms") for layer in result["layers"]["each"] for key in layer)
    gpu = board(version)
    for name in ("float", "delivered"):
        assert result[name]["command"] in printed
        subprocess.run([gpu.trtexec, *shlex.split(result[name]["command"])[1:]], cwd="out", check=True)
    gpu.add()
    assert report("profile", "out/baseline.engine", "--device", "gpu", "--shape", "x=1x3x8x8")["latency_ms"][
        "median"
    ] == pytest.approx(1.02)


def test_trtexec_on_the_path_needs_no_device(board):
    save_mobile()
    here = {"env": {**os.environ, "PATH": f"{board('11.1.0').folder}:{os.environ['PATH']}"}}
    planish("compile", "model.onnx", "--target", "tensorrt", "-o", "model.plan", **here)
    assert report("eval", "model.plan", "--data", "samples.npz", **here)["top1"] > 95
    assert "has TensorRT 11.1.0, not 10.3" in refusal(
        "compile",
        "model.onnx",
        "--target",
        "tensorrt",
        "--target-version",
        "10.3",
        "-o",
        "other.plan",
        **here,
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_profile_by_each_method(board, version):
    save_mobile()
    gpu = board(version).add()
    planish(*COMPILE, "--shape", "x=1x3x8x8:4x3x8x8:8x3x8x8:5x3x8x8")
    assert "--optShapes=x:4x3x8x8" in gpu.calls("--onnx")[0]
    for method, median in [("model", 1.52), ("wall", 1.77), ("layerwise", 1.02)]:
        result = report("profile", "model.engine", "--device", "gpu", "--method", method, "--runs", 7)
        assert (result["latency_ms"]["median"], result["runs"]) == (pytest.approx(median), 7)
    assert result["shapes"] == {"x": [5, 3, 8, 8]}
    assert (
        result["layers"][1] | {"name": "stem/conv", "integer": False, "mean_ms": 0.2} == result["layers"][1]
    )
    assert "optimization profiles" in refusal(
        "profile", "model.engine", "--device", "gpu", "--shape", "9x3x8x8"
    )


def test_an_engine_from_elsewhere(board):
    x, gpu = save_mobile(), board().add()
    shapes = [f"--{role}Shapes=x:{size}x3x8x8" for role, size in [("min", 3), ("opt", 4), ("max", 8)]]
    formats = ["--inputIOFormats=fp16:chw", "--outputIOFormats=fp16:chw"]
    subprocess.run([gpu.trtexec, "--onnx=model.onnx", "--saveEngine=a.trt", *shapes, *formats], check=True)
    assert "pass --shape" in refusal("profile", "a.trt", "--device", "gpu", status=2)
    result = report("profile", "a.trt", "--device", "gpu", "--shape", "x=4x3x8x8")
    assert {layer["integer"] for layer in result["layers"]} == {None}
    assert "profilingVerbosity" in result["warnings"][0]
    planish("invoke", "a.trt", "--data", "samples.npz", "--device", "gpu", "-o", "y.npy")
    assert 0 < error(np.load("y.npy"), run("model.onnx", x=x)) < 0.005
    assert len(gpu.calls("deserialize")) == 1
    assert (
        report("eval", "a.trt", "--data", "samples.npz", "--device", "gpu", "--reference", "model.onnx")[
            "agreement"
        ]
        > 95
    )
    board("11.1.0").add(name="newer")
    assert "not compatible" in refusal("profile", "a.trt", "--device", "newer")
    assert "not compatible" in refusal("eval", "a.trt", "--data", "samples.npz", "--device", "newer")


@pytest.mark.parametrize("version", VERSIONS[:2])
def test_several_outputs_of_free_and_data_dependent_size(board, version):
    text = """g (int64[N,L] ids, float[9,16] Table) => (float[N,16] mean, int64[2,?] where, int64[N] most) {
      a = Gather(Table, ids)  mean = ReduceMean<axes = [1], keepdims = 0>(a)  where = NonZero(ids)
      most = ReduceMax<axes = [1], keepdims = 0>(ids) }"""
    onnx.save(build(text), "model.onnx")
    feeds = [{"ids": np.int64(ids)} for ids in ([[1, 0]], [[0, 0, 0]], [[1, 2, 3, 4], [8, 0, 7, 6]])]
    save_feeds(feeds)
    board(version).add()
    assert "pass --shape ids=MIN:OPT:MAX" in refusal(*COMPILE, status=2)
    planish(*COMPILE, "--calib", "feeds")
    planish("invoke", "model.engine", "--data", "feeds", "--device", "gpu", "-o", "outputs")
    for index, feed in enumerate(feeds):
        found = np.load(f"outputs/{index:06}.npz")
        assert list(found) == ["mean", "where", "most"]
        for array, wanted in zip(found.values(), run("model.onnx", **feed), strict=True):
            assert (array.shape, array.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(array, wanted, atol=1e-6)
    save_feeds([{"ids": np.ones((1, 5), np.int64)}])
    message = refusal("invoke", "model.engine", "--data", "feeds", "--device", "gpu", "-o", "more")
    assert "from [1, 2] to [2, 4], found [1, 5]" in message


def test_a_failed_build_names_the_cause_and_the_layer(board):
    save_mobile()
    board(no_kernel="body/conv").add()
    planish("quantize", "model.onnx", *ON_GPU, "--calib", "samples.npz", "-o", "int8.onnx")
    message = refusal("compile", "int8.onnx", *COMPILE[2:])
    assert "Could not find any implementation" in message
    assert message.endswith("(in your model, that is 'body/conv')")


def test_plugins_and_arguments_reach_trtexec(board):
    onnx.save(build("g (float[2] x) => (float[2] y) { [custom] y = local.Twice(x) }"), "model.onnx")
    gpu = board().add()
    assert "Twice node 'custom' (number 0): " in refusal(*COMPILE)
    gpu.add("--plugin", "/a b.so", "--trtexec-argument=--builderOptimizationLevel=1", name="more")
    planish(*COMPILE[:5], "more", *COMPILE[6:])
    assert gpu.calls("--onnx")[-1][-2:] == ["--staticPlugins=/a b.so", "--builderOptimizationLevel=1"]
    gpu.add("--trtexec-argument=--workspace=1", name="wrong")
    assert "Unknown option: --workspace" in refusal("device", "test", "wrong", "--target", "tensorrt")


def test_what_a_device_lacks_is_named(board):
    save_mobile()
    board().add()
    planish(*COMPILE)
    bare = board()
    planish("device", "add", "bare", "local://", "--trtexec", bare.trtexec, "--python", "/usr/bin/python3")
    assert "python3-libnvinfer" in refusal(
        "eval", "model.engine", "--data", "samples.npz", "--device", "bare"
    )
    planish("device", "add", "other", "local://", "--trtexec", "/bin/true")
    assert "python3-libnvinfer" in refusal(*DEPLOY, *ON_GPU[:-1], "bare")
    assert len(bare.calls("--onnx")) == 1
    assert "does not answer as trtexec" in refusal("profile", "model.engine", "--device", "other")
    board("8.4.1").add(name="old")
    assert "needs 8.6 or later" in refusal("profile", "model.engine", "--device", "old")
    assert "FP8 needs compute capability 8.9" in refusal(*DEPLOY, *ON_GPU, "--precision", "fp8")
    assert "ends in .engine" in refusal(*COMPILE[:-1], "model.bin", status=2)


def test_a_build_can_be_stopped_and_has_a_time_limit(board):
    save_mobile()
    gpu = board(build_seconds=60).add()

    def is_building():
        return any(
            words[1:2] and words[1].endswith("trtexec.py") and "--skipInference" in words
            for _, words in processes().values()
        )

    with started(*COMPILE) as job:
        wait_until(is_building)
        job.send_signal(signal.SIGINT)
        assert job.wait(10) == 130
    wait_until(lambda: not is_building(), 5)
    gpu.add("--trtexec-timeout", 2, name="hasty")
    assert "has not ended after 2 s" in refusal(*COMPILE[:5], "hasty", *COMPILE[6:])
    assert not is_building()


def test_fp8(board):
    text = """g (float[N,4,32] x, float[32,64] W1, float[64,32] W2) => (float[N,4,32] y) {
      a = MatMul(x, W1)  b = Relu(a)  y = MatMul(b, W2) }"""
    onnx.save(build(text), "model.onnx")
    np.savez("samples.npz", x=(x := normal(32, 4, 32)))
    board(capability="8.9").add()
    printed = planish(*DEPLOY, *ON_GPU, "--precision", "fp8").stdout
    assert "2 layers in FP8" in printed
    assert "INT8" not in printed
    assert "--stronglyTyped" in json.loads(Path("out/report.json").read_text())["delivered"]["built_with"]
    planish("invoke", "out/model.engine", "--data", "samples.npz", "--device", "gpu", "-o", "y.npy")
    # Three bits of mantissa, in four places.
    assert 0.02 < error(np.load("y.npy"), run("model.onnx", x=x)) < 0.08
    planish("invoke", "out/model.onnx", "--data", "samples.npz", "-o", "simulated.npy")
    assert error(np.load("simulated.npy"), run("model.onnx", x=x)) < 0.08


def test_device_test_tries_engines(board):
    board().add()
    result = report("device", "test", "gpu", "--target", "tensorrt")
    assert [(model["agrees"], model["ran_in_integers"]) for model in result["models"]] == [
        (True, 3),
        (True, 2),
    ]


def test_components(board):
    x, gpu = save_mobile(), board()
    config = TrtexecConfig(trtexec_path=gpu.trtexec, python=gpu.python, trtexec_cli_args="--noTF32")
    with HubContext(devices=[Device("gpu", "local://", [config])]) as ctx:
        model = TensorRTCompiler(calibration_data=x).run(ctx, "model.onnx")
        profiler = TensorRTProfiler(provider_config_overrides=[TrtexecConfig(cuda_graph=False)])
        assert profiler.run(
            ctx, model, profiling_method=ProfilingMethod.MODEL
        ).latency.value == pytest.approx(1.16)
        outputs = TensorRTInvoker().run(ctx, model, x).output
        with pytest.raises(ProfileError, match=r"missing\.engine"):
            profiler.run(ctx, "missing.engine")
    assert error(outputs["logits"], run("model.onnx", x=x)) < 0.05
    assert "--useCudaGraph" not in gpu.calls("--exportTimes")[0]
    assert "--noTF32" in gpu.calls("--onnx")[0]
