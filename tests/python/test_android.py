"""Phones, against doubles of adb and benchmark_model."""

import signal
from pathlib import Path

import pytest
from command_support import build, planish, refusal, report
from device_support import processes, started, wait_until
from litert_support import Phones, convert, float_operators
from planish.core import HubContext
from planish.profile import TFLiteBenchmarkParams, TFLiteProfiler
from tensorrt_support import save_mobile

pytestmark = pytest.mark.usefixtures("workspace")

PROFILE = ["profile", "model.tflite", "--device", "phone"]
DEPLOY = [
    "deploy",
    "model.onnx",
    "--target",
    "litert",
    "--calib",
    "samples.npz",
    "--max-drop",
    20,
    "-o",
    "out",
]


@pytest.fixture(autouse=True)
def model(workspace):
    save_mobile()
    convert("model.onnx")


def test_deploy_times_on_the_phone_and_says_where_accuracy_was_measured(tmp_path):
    phones = Phones(tmp_path / "it's a phone", {"A1": "offline", "R5C": "device"}).add()
    printed = planish(*DEPLOY, "--device", "phone", "--threads", 3).stdout
    assert "Accuracy measured on this machine's CPU, not the phone" in printed
    assert "SM8650" in printed
    assert "5 layers in INT8" in printed
    assert "4.00x" in printed
    assert float_operators("out/model.tflite") == []
    assert all("--num_threads=3" in flags for flags in phones.benchmarks())
    assert not [*phones.storage.iterdir()]
    judged = report("eval", "out/model.tflite", "--data", "samples.npz", "--device", "phone")
    assert judged["warnings"] == ["the results come from this machine's CPU, not the phone"]


def test_deploy_to_an_address_finds_adb_on_the_path(tmp_path, monkeypatch):
    phones = Phones(tmp_path / "phone", {"R5C": "unauthorized"})
    monkeypatch.setenv("PATH", f"{phones.folder}:/usr/bin:/bin")
    assert "allow USB debugging" in refusal(*DEPLOY, "--device", "adb://R5C")


@pytest.mark.parametrize(
    ("states", "serial", "words"),
    [
        ({"R5C": "unauthorized"}, "R5C", "allow USB debugging"),
        ({"R5C": "offline"}, "R5C", "adb reconnect offline"),
        ({"R5C": "no permissions (user not in plugdev)"}, "", "udev rule"),
        ({"A1": "device", "R5C": "device"}, "", "several phones; name one, as adb://SERIAL: A1, R5C"),
        ({"A1": "device"}, "R5C", "no phone 'R5C', only A1"),
        ({}, "", "sees no phone"),
    ],
)
def test_a_phone_that_is_not_ready_is_named_with_the_remedy(tmp_path, states, serial, words):
    Phones(tmp_path / "phone", states).add(serial=serial)
    assert words in refusal(*DEPLOY, "--device", "phone")


def test_profile_names_the_layers_and_passes_the_parameters(tmp_path):
    phones = Phones(tmp_path / "phone").add(serial="")
    parameters = TFLiteBenchmarkParams(num_threads=2, num_runs=7, extra_flags=["--run_delay=0.1"])
    result = TFLiteProfiler(device="phone").run(HubContext(), "model.tflite", benchmark_params=parameters)
    assert result.details["latency_ms"] == {"mean": 5, "median": 4.999, "p90": None, "p99": None}
    assert [layer["name"] for layer in result.details["layers"]][:2] == ["stem/conv", "body/depthwise"]
    timed, profiled = phones.benchmarks()
    assert {"--num_threads=2", "--num_runs=7", "--min_secs=0", "--run_delay=0.1"} < set(timed)
    assert ("--enable_op_profiling=true" in timed, "--enable_op_profiling=true" in profiled) == (False, True)


def test_made_up_integers_are_valid_ids(tmp_path):
    phones = Phones(tmp_path / "phone").add()
    text = """g (int64[1,3] ids, float[2,4] Table, float[4,4] W) => (float[1,3,4] y) {
      a = Gather(Table, ids)  y = MatMul(a, W) }"""
    convert(build(text))
    planish(*PROFILE)
    assert {"--input_layer=ids", "--input_layer_shape=1,3", "--input_layer_value_range=ids,0,1"} < set(
        phones.benchmarks()[0]
    )


def test_an_old_benchmark_model_gives_no_median(tmp_path):
    Phones(tmp_path / "phone", old=1).add()
    assert "Latency: mean 5.000 ms; throughput" in planish(*PROFILE).stdout


def test_partial_delegation_is_reported(tmp_path):
    Phones(tmp_path / "phone").add("--delegate", "gpu")
    assert report(*PROFILE)["delegation"]["share"] == "full"
    convert(build("g (float[1,8] x, float[8,4] W) => (float[1,4] y) { a = MatMul(x, W)  y = Softmax(a) }"))
    result = report(*PROFILE)
    assert result["delegation"] == {"delegate": "GPU", "share": "partial", "partitions": 1}
    assert [layer["on_cpu"] for layer in result["layers"]] == [False, True]
    assert "GPU runs only a part" in result["warnings"][0]


def test_deploy_with_a_delegate_that_hides_its_layers(tmp_path):
    Phones(tmp_path / "phone").add("--delegate", "gpu")
    result = report(*DEPLOY, "--device", "phone")
    assert (result["verdict"]["quantized"], result["layers"]["not_run_in_integers"]) == (True, [])
    assert any("hides many layers" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("variables", "options", "words"),
    [
        ({}, ["--delegate", "nnapi"], "NNAPI took no node"),
        ({}, ["--benchmark-argument=--fast=$(touch made)"], "Unconsumed cmdline flags: --fast"),
        ({"unplug": 1}, [], "device offline"),
        ({"hang": 1}, ["--timeout", 1], "the device's --timeout"),
    ],
)
def test_a_failure_on_the_phone_is_named_and_leaves_nothing(tmp_path, variables, options, words):
    phones = Phones(tmp_path / "phone", **variables).add(*options)
    assert words in refusal(*PROFILE, "--runs", 3)
    assert not [*phones.storage.iterdir()]


def test_ctrl_c_ends_the_benchmark_on_the_phone(tmp_path):
    phones = Phones(tmp_path / "phone", hang=1).add()
    with started(*PROFILE) as process:
        wait_until(phones.benchmarks)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) != 0
    wait_until(lambda: not any(str(phones.storage) in str(entry) for entry in processes().values()), 10)
    assert not [*phones.storage.iterdir()]


def test_a_phone_needs_adb_and_takes_only_tflite(tmp_path):
    Phones(tmp_path / "phone").add()

    assert "only .tflite files" in refusal("profile", "model.onnx", "--device", "phone", status=2)
    Path(tmp_path / "phone/adb").unlink()
    assert "platform tools" in refusal(*PROFILE)
