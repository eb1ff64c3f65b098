"""What the commands do around planish.clouds, for which a script stands in."""

import json
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from command_support import build, error, normal, planish, quantize, refusal, report, run
from device_support import started, wait_until
from litert_support import convert

pytestmark = pytest.mark.usefixtures("workspace")

CLOUD = ["--device", "qaihub://Acme Phone 9 (Family)"]
MODEL = "g (float[N,3,4,5] x, float[2,3,1,1] W) => (float[N,2,4,5] y) { y = Conv(x, W) }"


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """Takes the code that turns `request` into `result`."""

    def install(code):
        script = tmp_path / "python"
        start = f"#!{sys.executable}\nimport json, sys\nrequest = json.loads(sys.argv[-1])\n"
        script.write_text(f"{start}{code}\nprint(json.dumps(result))\n")
        script.chmod(0o755)
        monkeypatch.setenv("PLANISH_PYTHON", str(script))

    quantize(build(MODEL), "--target", "litert", x=normal(16, 3, 4, 5))
    return install


def test_a_profile_is_printed_and_written_without_what_the_service_does_not_tell(answer):
    layer = {"name": "conv", "source": None, "op": "CONV_2D", "mean_ms": None, "on_cpu": None}
    result = {
        "device": {"service": "A hub", "name": "Acme"},
        "latency_ms": {"mean": 2.0, "median": None},
        "throughput_qps": 500,
        "statistic": "the fastest run",
        "layers": [layer],
        "warnings": [],
        **dict.fromkeys(["runs", "load_ms", "first_run_ms", "peak_memory_bytes", "delegation"]),
    }
    answer(f"print('queued', file=sys.stderr); result = {result} | {{'asked': request}}")
    done = planish("profile", "int8.onnx", *CLOUD, "--runs", 9, "-o", "p.json", "--trace", "t.json")
    assert (
        done.stdout
        == "A hub on Acme\nLatency: mean 2.000 ms; throughput 500.0 qps\nStatistic: the fastest run\n"
    )
    assert "note: queued" in done.stderr
    asked = json.loads(Path("p.json").read_text())["asked"]
    assert (asked["do"], asked["runs"], asked["device"]["address"]) == ("profile", 9, CLOUD[1])


def test_invoke_converts_to_and_from_the_ports_of_the_file(answer):
    convert("int8.onnx", io_type="int8", io_layout="nhwc")
    answer(
        "import numpy as np; from ai_edge_litert.interpreter import Interpreter\n"
        "run = Interpreter(request['artifact']).get_signature_runner()\n"
        "rows = [run(x=row[None])['y'] for row in np.load(request['data'])['x']]\n"
        "np.savez(request['output'], output_0=np.concatenate(rows)); result = {'outputs': ['output_0']}"
    )
    assert report("invoke", "model.tflite", *CLOUD, "--data", "samples.npz", "-o", "y.npz")["samples"] == 16
    assert error(np.load("y.npz")["y"], run("int8.onnx", x=normal(16, 3, 4, 5))) < 0.005


def test_ctrl_c_waits_until_the_job_has_been_stopped(answer):
    answer(
        "import signal, time, pathlib\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]); pathlib.Path('begun').touch()\n"
        "signal.sigtimedwait([signal.SIGTERM], 30); time.sleep(0.5)\n"
        "pathlib.Path('stopped').touch(); result = {}"
    )
    with started("profile", "int8.onnx", *CLOUD) as process:
        wait_until(Path("begun").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    assert Path("stopped").exists()


def test_what_a_cloud_cannot_do_is_refused_before_anything_is_sent(answer):
    answer("open('sent', 'w'); result = {}")
    assert "only compile, profile and invoke" in refusal(
        "eval", "int8.onnx", "--data", "samples.npz", *CLOUD, status=2
    )
    compiling = ["compile", "int8.onnx", "--target", "litert", "-o", "m.tflite", *CLOUD]
    assert "io_type 'uint8'" in refusal(*compiling, "--io-type", "uint8", status=2)


@pytest.mark.skipif(find_spec("qai_hub") is not None, reason="the client is installed")
def test_a_missing_client_names_its_package():
    quantize(build(MODEL), x=normal(16, 3, 4, 5))
    assert "pip install qai-hub" in refusal("profile", "int8.onnx", *CLOUD)
