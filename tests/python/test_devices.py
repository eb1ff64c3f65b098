"""Devices, profiles and components, as far as they need no other machine."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import planish as library
import pytest
from command_support import build, planish, refusal, report, run, save_classifier
from device_support import assert_nothing_left, is_inferring, save_endless_model, started, wait_until
from planish.compile import ONNXRuntimeCompiledModel, ONNXRuntimeCompiler
from planish.core import Device, HubContext, ONNXRuntimeConfig, RunType
from planish.invoke import ONNXRuntimeInvoker
from planish.profile import ONNXRuntimeProfiler, ProfileError, ProfilingMethod

pytestmark = [
    pytest.mark.usefixtures("workspace"),
    pytest.mark.filterwarnings("ignore:the timing is noisy", "ignore:.*throttled"),
]


def test_devices_are_added_listed_and_removed():
    planish(
        "device",
        "add",
        "pi",
        "ssh://ada@pi.local:2222",
        "--launcher",
        "env A='b c'",
        "--provider",
        "qnn",
        "--provider-option",
        "k=a=b",
    )
    assert report("device", "list")["devices"][1:] == [
        {
            "name": "pi",
            "address": "ssh://ada@pi.local:2222",
            "launcher": ["env", "A=b c"],
            "provider": "qnn",
            "provider_options": {"k": "a=b"},
        }
    ]
    assert "ssh://ada@pi.local:2222" in planish("device", "list").stdout
    assert "already" in refusal("device", "add", "pi", "local://")
    planish("device", "remove", "pi")
    assert "no device 'pi', only local" in refusal("device", "remove", "pi")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pi", "ada@pi"], "write ssh://USER@HOST:PORT"),
        (["pi", "ssh://-oProxyCommand=x"], "is not an address"),
        (["../pi", "local://"], "cannot name a device"),
        (["local", "local://"], "cannot name a device"),
        (["pi", "ssh://pi", "--gres", "gpu:1"], "need a slurm:// address"),
        (["pi", "local://", "--timeout", "nan"], "timeout must be"),
        (["pi", "local://", "--folder", "a\nb"], "line break"),
        (["pi", "local://", "--session-option", "a"], "KEY=VALUE"),
    ],
)
def test_settings_that_cannot_work_are_refused(arguments, message):
    assert message in refusal("device", "add", *arguments, status=2)
    assert len(report("device", "list")["devices"]) == 1


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('\ufeff{\r\n// mine\r\n"address": "local://", "session_options": {"a": true, "b": 2}}\r\n', None),
        ('{"address": "local://", "libary": "x"}', '"libary" is not a setting'),
        ('{"address": "local://", "launcher": "nice"}', '"launcher" must be a JSON array'),
        ('{"address": "local://", "version": 2}', "a later Planish"),
        ('{"address": "local://",}', "line 1"),
    ],
)
def test_a_devices_file_may_be_edited(tmp_path, text, error):
    planish("device", "add", "mine", "local://")
    file = tmp_path / "home/devices/mine.json"
    assert json.loads(file.read_text())["version"] == 1
    file.write_text(text)
    [_, listed] = report("device", "list")["devices"]
    if error:
        assert error in listed["error"]
        assert str(file) in refusal("device", "test", "mine")
    else:
        assert listed["session_options"] == {"a": "1", "b": "2"}


@pytest.mark.parametrize("device", ["", "local"])
def test_this_machine_passes_the_test(device):
    models = report("device", "test", device)["models"]
    assert [(model["agrees"], model["ran_in_integers"]) for model in models] == [(True, 4), (True, 2)]


def test_a_missing_provider_is_never_replaced_by_the_cpu():
    save_classifier()
    planish("device", "add", "gpu", "local://", "--provider", "CUDAExecutionProvider")
    for command in (["profile"], ["invoke", "--data", "samples.npz", "-o", "y.npy"], ["check"]):
        assert re.search(
            "has no provider 'CUDA.*pip install onnxruntime-gpu",
            refusal(*command, "model.onnx", "--device", "gpu"),
        )


def test_a_device_that_calibrates_gives_the_same_file():
    save_classifier()
    planish("device", "add", "here", "local://", "--calibrates")
    planish("device", "add", "broken", "local://", "--calibrates", "--provider", "none")
    quantize = ["quantize", "model.onnx", "--calib", "samples.npz", "--no-cache", "--device"]
    for device in ("here", "local"):
        planish(*quantize, device, "-o", f"{device}.onnx")
    assert Path("here.onnx").read_bytes() == Path("local.onnx").read_bytes()
    assert "no provider" in refusal(*quantize, "broken", "-o", "other.onnx")


def test_a_profile_has_its_figures_and_the_users_layer_names():
    save_classifier()
    planish("quantize", "model.onnx", "--calib", "samples.npz", "-o", "int8.onnx")
    for model in ("model.onnx", "int8.onnx"):
        result = report(
            "profile", model, "--runs", 37, "--cold-starts", 2, "-o", "p.json", "--trace", "t.json"
        )
        assert json.loads(Path("p.json").read_text()) == result
        assert result["runs"] == 37
        assert (
            0 < result["latency_ms"]["median"] <= result["latency_ms"]["p90"] <= result["latency_ms"]["p99"]
        )
        assert min(result["load_ms"], result["first_run_ms"]) > 0
        assert 1e6 < result["peak_memory_bytes"] < 3e8
        heavy = [layer["source"] for layer in result["layers"] if layer["op"].endswith(("Conv", "Gemm"))]
        assert heavy == ["stem/conv", "body/conv1", "body/conv2", "head/fc"]
        events = json.loads(Path("t.json").read_text())["traceEvents"]
        assert {*heavy} <= {event["name"] for event in events}
        assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(
            1000 * sum(layer["mean_ms"] for layer in result["layers"])
        )
    assert "would overwrite the input" in refusal("profile", "model.onnx", "--trace", "model.onnx")
    assert "runs must be 1 to" in refusal("profile", "model.onnx", "--runs", 0, status=2)


def test_shapes_are_checked_before_the_device_is_asked():
    onnx.save(build("g (float[N,L] x) => (float[N,L] y) { y = Relu(x) }"), "model.onnx")
    planish("device", "add", "unreachable", "local://", "--launcher", "false")
    shapes = {"min": [1, 2], "opt": [1, 8], "max": [4, 16], "test": [2, 4]}
    library.onnx.compile("model.onnx", "ready.onnx", shape={"x": shapes})
    assert report("profile", "ready.onnx", "--runs", 1)["shapes"] == {"x": [2, 4]}
    assert "was built for x=1x2:1x8:4x16:2x4" in refusal(
        "profile", "ready.onnx", "--shape", "5x4", "--device", "unreachable", status=2
    )
    for wrong, message in [
        (shapes | {"test": [5, 4]}, "TEST must lie between"),
        ({"min": [1, 2], "max": [1, 4]}, "must be 'min', 'opt'"),
    ]:
        with pytest.raises(library.UsageError, match=message):
            library.onnx.compile("model.onnx", "other.onnx", shape={"x": wrong}, device="unreachable")


def test_inputs_cannot_disagree_on_a_dimension():
    onnx.save(build("g (float[N] x, float[N] z) => (float[N] y) { y = Add(x, z) }"), "model.onnx")
    for command in (
        ["profile", "--shape", "x=2", "--shape", "z=3"],
        ["check", "--shape", "x=1:2:4", "--shape", "z=1:3:4"],
    ):
        assert "dimension 'N' both 2 and" in refusal(*command, "model.onnx", status=2)


def test_fused_kernels_have_the_names_of_the_users_layers():
    text = """g (float[1,4,8] x, float[8,8] W, float[8] B, float[8] G) => (float[1,4,8] y) {
      [up] a = MatMul(x, W)  [act] b = Gelu(a)  [skip] c = Add(b, x)
      [norm] y = LayerNormalization(c, G, B) }"""
    onnx.save(build(text, opset=20, ir_version=9), "model.onnx")
    assert [layer["source"] for layer in report("profile", "model.onnx", "--runs", 1)["layers"]] == [
        "up",
        "act",
        "norm",
    ]


def test_a_components_device_may_be_settings_and_options_add_up():
    onnx.save(build("g (float[N] file) => (float[N] y) { y = Neg(file) }"), "model.onnx")
    device = {"address": "local://", "session_options": {"a": 1}}
    invoker = ONNXRuntimeInvoker(
        device=device, provider_config_overrides=ONNXRuntimeConfig(session_options={"b": 2})
    )
    result = invoker.run(HubContext(), "model.onnx", {"file": np.ones(2, np.float32)}, device=None)
    assert result.output["y"].tolist() == [-1, -1]
    assert result.devices["local://"].settings["session_options"] == {"a": "1", "b": "2"}
    with pytest.raises(TypeError, match="such as ONNXRuntimeConfig"):
        invoker.run(HubContext(), "model.onnx", "x.npy", provider_config_overrides={"provider": "cuda"})


def test_python_is_told_who_holds_the_device(tmp_path, caplog, monkeypatch):
    save_classifier()
    folder = tmp_path / "agent"
    planish("device", "add", "here", "local://", "--folder", folder)
    with started("profile", save_endless_model(), "--device", "here") as holder:
        wait_until(lambda: is_inferring(folder))
        monkeypatch.setattr(caplog.handler, "flush", holder.kill)
        library.onnx.profile("model.onnx", runs=1)
    assert f"(process {holder.pid})" in caplog.text
    assert_nothing_left(folder)


def test_components_hand_their_results_on():
    x = save_classifier()
    with HubContext("mine", "artifacts") as ctx:
        compiled = ONNXRuntimeCompiler(calibration_data=x, input_shape=(1, 3, 8, 8)).run(ctx, "model.onnx")
        profiler = ONNXRuntimeProfiler(runs=7, name="timing")
        first, second = (
            profiler.run(ctx, compiled),
            profiler.run(ctx, compiled, runs=9, profiling_method=ProfilingMethod.PYTHON),
        )
        invoked = ONNXRuntimeInvoker().run(ctx, compiled, {"x": x})
    assert (first.details["runs"], second.details["runs"], profiler.options["runs"]) == (7, 9, 7)
    assert any(layer["integer"] for layer in json.loads(first.output_file.file_path.read_text())["layers"])
    assert second.trace_file is None
    assert first.latency.value * first.fps.value == pytest.approx(1000)
    assert first.output_file.file_path.parent == first.artifact_dir
    assert first.devices["local"].details["runtime"].startswith("onnxruntime")
    assert (first.run_log.name, first.run_log.type, first.run_log.parent_id) == (
        "timing",
        RunType.PROFILE,
        compiled.run_log.id,
    )
    assert [log.status for log in ctx.runs] == ["FINISHED"] * 4
    np.testing.assert_allclose(invoked.output["y"], run("model.onnx", x=x), atol=0.1)


def test_overrides_win_over_a_devices_configs_and_failures_are_profile_errors():
    save_classifier()
    model = ONNXRuntimeCompiledModel.from_path("model.onnx")
    ctx = HubContext(devices=[Device("gpu", "local://", [ONNXRuntimeConfig(provider="cuda")]), "local"])
    with pytest.raises(library.UsageError, match="say which device"):
        ONNXRuntimeProfiler().run(ctx, model)
    with pytest.raises(ProfileError, match="no provider 'cuda'"):
        ONNXRuntimeProfiler(device="gpu").run(ctx, model)
    assert ctx.runs[-1].status == "FAILED"
    on_cpu = {ONNXRuntimeConfig: ONNXRuntimeConfig(provider="cpu")}
    with pytest.warns(UserWarning, match="the wall clock stands in"):
        result = ONNXRuntimeProfiler(device="gpu", provider_config_overrides=on_cpu).run(
            ctx, model, profiling_method=ProfilingMethod.MODEL
        )
    assert result.devices["gpu"].settings["provider"] == "cpu"
    with pytest.raises(TypeError, match="no option 'run'"):
        ONNXRuntimeProfiler(run=3)


def test_the_manuals_example_runs():
    save_classifier()
    Path("samples.npz").rename("calibration.npz")
    planish("device", "add", "pi", "local://")
    names = {}
    exec(
        re.findall(
            r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/devices.md").read_text(), re.DOTALL
        )[-1],
        names,
    )
    assert names["result"].latency.value > 0
