"""A real plugin provider, WebGPU, on a software adapter. `make test-providers` runs these."""

from pathlib import Path

import numpy as np
import onnx
import planish as library
import pytest
from command_support import build, planish, refusal, report, run, save_classifier

pytestmark = [pytest.mark.providers, pytest.mark.usefixtures("workspace")]

TOOLS = Path(__file__).parents[2] / "build/providers"


def add_gpu(software=True, **settings):
    driver = next(TOOLS.glob("share/vulkan/icd.d/lvp_icd*.json")) if software else "none"
    variables = [
        f"LD_LIBRARY_PATH={TOOLS}/lib",
        f"VK_ICD_FILENAMES={driver}",
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1",
    ]
    plugin = TOOLS / "wheels/onnxruntime_ep_webgpu/libonnxruntime_providers_webgpu.so"
    library.device.add(
        "gpu",
        "local://",
        launcher=["env", *variables],
        library=TOOLS / "wheels/onnxruntime",
        provider_library=plugin,
        **settings,
    )


def test_a_model_runs_on_the_provider():
    add_gpu()
    x = save_classifier()
    result = report("profile", "model.onnx", "--runs", 3, "--device", "gpu")
    assert result["device"]["provider"] == "WebGpuExecutionProvider"
    assert [layer["on_cpu"] for layer in result["layers"] if layer["op"] == "Conv"] == [False] * 3
    assert any("handing each" in warning for warning in result["warnings"])
    assert (
        "note"
        not in planish(
            "invoke", "model.onnx", "--data", "samples.npz", "--device", "gpu", "-o", "y.npy"
        ).stderr
    )
    np.testing.assert_allclose(np.load("y.npy"), run("model.onnx", x=x), atol=1e-4)
    assert report("device", "test", "gpu")["supported"]
    assert library.device.test({"name": "gpu", "provider": "cpu"})["device"]["provider"] == "CPU"
    with pytest.raises(library.Error, match="has the provider WebGpuExecutionProvider, not 'cuda'"):
        library.device.test({"name": "gpu", "provider": "cuda"})


def test_every_command_reports_nodes_that_go_back_to_the_cpu():
    add_gpu(provider_options={"forceCpuNodeNames": "head/fc"}, calibrates=True)
    save_classifier()
    assert (
        "kernels to the CPU: Gemm"
        in planish("profile", "model.onnx", "--method", "wall", "--runs", 3, "--device", "gpu").stdout
    )
    for command in (
        ["eval", "--data", "samples.npz"],
        ["invoke", "--data", "samples.npz", "-o", "y.npy"],
        ["compile", "-o", "c.onnx"],
        ["quantize", "--calib", "samples.npz", "-o", "q.onnx"],
    ):
        assert "nodes to the CPU" in planish(*command, "model.onnx", "--device", "gpu").stderr
    assert "leaves nodes to the CPU" in planish("check", "model.onnx", "--device", "gpu").stdout
    deployed = report(
        "deploy", "model.onnx", "--calib", "samples.npz", "--time-limit", 5, "--device", "gpu", "-o", "out"
    )
    assert any("kernels to the CPU" in note for note in deployed["notes"])


def test_a_time_that_is_all_the_cpus_is_refused():
    add_gpu()
    onnx.save(build("g (double[4] x) => (double[4] y) { y = Neg(x) }"), "model.onnx")
    assert "took no node of the model" in refusal("profile", "model.onnx", "--runs", 3, "--device", "gpu")


def test_a_provider_without_its_hardware_is_an_error():
    add_gpu(software=False)
    save_classifier()
    assert "adapter" in refusal("profile", "model.onnx", "--device", "gpu")


def test_calibration_runs_on_the_provider_and_has_a_cache_of_its_own():
    add_gpu(calibrates=True)
    x = save_classifier()
    quantize = ["quantize", "model.onnx", "--calib", "samples.npz", "--recovery", "none", "--device"]
    assert [report(*quantize, name, "-o", f"{name}.onnx")["cached"] for name in ("gpu", "local", "gpu")] == [
        False,
        False,
        True,
    ]
    np.testing.assert_allclose(run("gpu.onnx", x=x), run("local.onnx", x=x), atol=0.05)
