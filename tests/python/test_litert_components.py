"""The TFLite components, on this machine's LiteRT."""

from pathlib import Path

import numpy as np
import planish
import pytest
from command_support import run, save_classifier
from litert_support import Phones
from planish.compile import ONNXRuntimeCompiler, TFLiteCompiledModel, TFLiteCompiler
from planish.core import Device, DeviceFarmConfig, HubContext, LiteRTConfig, QAIHubConfig
from planish.invoke import TFLiteInvoker
from planish.profile import ProfileError, TFLiteBenchmarkParams, TFLiteProfiler, TFLiteProfilingResult


@pytest.fixture
def samples(workspace):
    return save_classifier()


def first_input(model):
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(str(model.path.file_path)).get_input_details()[0]


@pytest.mark.parametrize(("quantizes", "tolerance"), [(False, 1e-4), (True, 0.05)])
def test_a_model_is_compiled_profiled_and_run(samples, quantizes, tolerance):
    with HubContext() as ctx:
        model = TFLiteCompiler(calibration_data=samples if quantizes else None).run(ctx, "model.onnx")
        profile = TFLiteProfiler().run(ctx, model)
        outputs = TFLiteInvoker().run(ctx, model, samples).output
    assert isinstance(model, TFLiteCompiledModel)
    assert model.path.file_path.name == "model.tflite"
    assert isinstance(profile, TFLiteProfilingResult)
    assert profile.fps.value == pytest.approx(1000 / profile.latency.value)
    assert profile.details["layers"]
    assert profile.run_log.parent_id == model.run_log.id
    expected = run("model.onnx", x=samples)
    np.testing.assert_allclose(outputs["y"], expected, atol=tolerance * np.ptp(expected))


@pytest.mark.parametrize(
    ("options", "dtype", "shape"),
    [
        ({"io_layout": "nchw"}, np.float32, [1, 3, 8, 8]),
        ({"quantize_io": True, "io_layout": "nhwc"}, np.int8, [1, 8, 8, 3]),
    ],
)
def test_the_ports_have_the_type_and_layout_asked_for(samples, options, dtype, shape):
    port = first_input(TFLiteCompiler(calibration_data=samples).run(HubContext(), "model.onnx", **options))
    assert (port["dtype"], list(port["shape"])) == (dtype, shape)


def test_benchmark_params_win_and_are_recorded(samples, tmp_path):
    Phones(tmp_path / "phone").add()
    ctx = HubContext(devices=[Device("phone", configs=[LiteRTConfig(delegate="gpu")])])
    model = TFLiteCompiler().run(ctx, "model.onnx", device=Device("local"))
    params = TFLiteBenchmarkParams(num_threads=1, num_runs=7, enable_op_profiling=False, delegate="none")
    result = TFLiteProfiler(seconds=5, benchmark_params=params).run(ctx, model)
    details = result.details
    assert (details["runs"], details["device"]["threads"], details["layers"]) == (7, 1, [])
    assert result.devices["phone"].settings["delegate"] == "none"
    assert result.run_log.params["runs"] == "7"
    assert "seconds" not in result.run_log.params


def test_a_file_that_is_no_model_is_a_profile_error(workspace):
    (workspace / "model.tflite").write_text("not a model")
    with pytest.raises(ProfileError, match=r"model\.tflite"):
        TFLiteProfiler().run(HubContext(), TFLiteCompiledModel.from_path("model.tflite"))


def test_configs_become_settings():
    config = DeviceFarmConfig(
        benchmark_model="b.apk", benchmark_arguments="--a '--b=c d'", os="14", timeout=9
    )
    assert config.settings() == {
        "benchmark_model": "b.apk",
        "benchmark_arguments": ["--a", "--b=c d"],
        "cloud_options": {"os": "14"},
        "timeout": 9,
    }


@pytest.mark.parametrize("compiler", [ONNXRuntimeCompiler, TFLiteCompiler])
def test_a_model_for_a_cloud_is_quantized_here(samples, monkeypatch, compiler):
    sent = {}

    def compile_there(model, output, *, device, **options):
        sent.update(device=device, is_quantized=b"QuantizeLinear" in Path(model).read_bytes())
        output.parent.mkdir(parents=True)
        output.write_bytes(b"compiled")
        return {"size_bytes": 8}

    def quantize_here(*files, device, **options):
        assert device is None
        return quantize(*files, **options)

    quantize = planish.onnx.quantize
    monkeypatch.setattr(planish.onnx, "quantize", quantize_here)
    monkeypatch.setattr(planish.onnx, "compile", compile_there)
    device = Device("phone", "qaihub://Galaxy S24 (Family)", [QAIHubConfig(os="14")])
    overrides = QAIHubConfig(project="p1")
    compiler(calibration_data=samples).run(
        HubContext(devices=[device]), "model.onnx", provider_config_overrides=overrides
    )
    assert sent["is_quantized"]
    assert sent["device"]["cloud_options"] == {"os": "14", "project": "p1"}


def test_the_patterns_are_the_targets():
    assert planish.litert.LITERT_PATTERNS
    assert all(isinstance(pattern, planish.Pattern) for pattern in planish.litert.LITERT_PATTERNS)
