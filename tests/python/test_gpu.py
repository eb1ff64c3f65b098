"""What needs a real GPU, besides the tests of training. `make test-gpu` runs them all."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from command_support import error, planish, report, run
from tensorrt_support import save_mobile

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("workspace")]

needs_tensorrt = pytest.mark.skipif(
    not (shutil.which("trtexec") or Path("/usr/src/tensorrt/bin/trtexec").exists()), reason="needs trtexec"
)


@needs_tensorrt
def test_engines_agree_with_their_simulation():
    result = report("device", "test", "local", "--target", "tensorrt")
    assert all(model["agrees"] for model in result["models"])


@needs_tensorrt
def test_deploy_builds_times_and_runs_engines():
    x = save_mobile()
    deploying = ["deploy", "model.onnx", "--calib", "samples.npz", "--max-drop", 20, "-o", "out"]
    result = report(*deploying, "--target", "tensorrt", "--device", "local", timeout=1800)
    assert any(build["int8_layers"] and build["speedup"] for build in result["candidates"])
    assert any(layer["integer"] is not None for layer in report("profile", "out/model.engine")["layers"])
    planish("invoke", "out/model.engine", "--data", "samples.npz", "-o", "y.npy")
    assert error(np.load("y.npy"), run("model.onnx", x=x)) < 0.05


@pytest.mark.parametrize("provider", ["CUDA", "Tensorrt"])
def test_a_gpu_provider_of_onnx_runtime(provider):
    if f"{provider}ExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip(f"needs an ONNX Runtime with the {provider} provider")
    x = save_mobile()
    planish(
        "device",
        "add",
        "gpu",
        "local://",
        "--provider",
        provider.lower(),
        "--library",
        Path(onnxruntime.__file__).parent,
    )
    assert not all(layer["on_cpu"] for layer in report("profile", "model.onnx", "--device", "gpu")["layers"])
    planish("invoke", "model.onnx", "--data", "samples.npz", "--device", "gpu", "-o", "y.npy")
    assert error(np.load("y.npy"), run("model.onnx", x=x)) < 0.01
