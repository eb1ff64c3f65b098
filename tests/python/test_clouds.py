"""The cloud devices, on their vendors' real clients. What the services reply is made up."""

import http.server
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import numpy as np
import onnxruntime
import planish
import pytest
import yaml
from planish import clouds
from planish.clouds import watch
from planish.clouds.redaction import redact

pytestmark = [pytest.mark.clouds, pytest.mark.usefixtures("workspace")]

SECRET = "s3cr3t0123456789abcdefghij"
SIGNED = f"?X-Amz-Signature={SECRET}"
GALAXY = "Samsung Galaxy S24 (Family)"
PIXEL = "Google Pixel 8"
PROFILE = {"threads": 0, "runs": None, "burn_ins": 0, "method": "layerwise", "shape": ""}


class Handler(http.server.BaseHTTPRequestHandler):
    """Storage for PUT and GET, and Device Farm's operations for POST."""

    def answer(self, body=b""):
        status = self.server.failures.pop(0) if self.server.failures else 200
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def do_PUT(self):
        self.server.files[self.path[1:].removesuffix(SIGNED)] = self.body()
        self.answer()

    def do_GET(self):
        self.answer(self.server.files[self.path[1:].removesuffix(SIGNED)])

    def do_POST(self):
        self.body()
        self.answer(json.dumps(self.server.operate(self.headers["X-Amz-Target"].split(".")[1])).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Both clients know no other address, and no real credentials."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.failures, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = tmp_path / "client.ini"
    settings.write_text(f"[api]\napi_token = {SECRET}\napi_url = {server.url}\nweb_url = {server.url}\n")
    for name, value in {
        "QAIHUB_CLIENT_INI": settings,
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-west-2",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": server.url,
        "AWS_CONFIG_FILE": tmp_path / "none",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "none",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(watch, "FIRST_PAUSE", 0.0001)
    yield server
    server.shutdown()
    server.server_close()


MAKE_MODELS = """
from command_support import *
save_classifier()
onnx.save(onnx.load("model.onnx"), "split.onnx", save_as_external_data=True, location="split.data")
onnx.save(build("g (float[N,L] x) => (float[N,L] y) { y = Relu(x) }"), "free.onnx")
"""


@pytest.fixture(scope="module")
def made_models(tmp_path_factory):
    """In a process without the clients, as `onnx` does not load under the protobuf that AI Hub's pins."""
    folder = tmp_path_factory.mktemp("models")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    subprocess.run([sys.executable, "-c", MAKE_MODELS], cwd=folder, env=environment, check=True)
    return folder


@pytest.fixture
def models(made_models, workspace):
    shutil.copytree(made_models, workspace, dirs_exist_ok=True)


def samples(count):
    return np.load("samples.npz")["x"][:count]


def run(model, x):
    return onnxruntime.InferenceSession(model).run(None, {"x": x})[0]


def contents(folder="."):
    return {str(path): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def ask(device, do, notes=None, **request):
    notes = [] if notes is None else notes
    request = {
        "do": do,
        "device": {"name": "phone", **device},
        **(PROFILE if do == "profile" else {}),
        **request,
    }
    result = clouds.serve(request, notes.append)
    assert SECRET not in json.dumps([result, notes])
    return result


def failure(*arguments, kind=planish.Error, **request):
    before = contents()
    with pytest.raises(planish.Error) as caught:
        ask(*arguments, **request)
    assert caught.type is kind
    assert SECRET[:10] not in str(caught.value)
    assert contents() == before
    return str(caught.value)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def local_profile_keys():
    result = planish.onnx.profile("model.onnx", runs=3)
    return result.keys(), result["device"].keys(), result["latency_ms"].keys(), result["layers"][0].keys()


# Qualcomm AI Hub


def galaxy(**settings):
    return {"address": f"qaihub://{GALAXY}", **settings}


@pytest.fixture
def ai_hub(models, monkeypatch):
    """Stands in for the client's requests, with their signatures and messages. All above them is real."""
    import h5py
    from qai_hub import public_api_pb2 as pb
    from qai_hub import public_rest_api as api
    from qai_hub.util.dataset_entries_converters import dataset_entries_to_h5, h5_to_dataset_entries

    Path("model.tflite").write_bytes(b"\0\0\0\0TFL3")
    hub = SimpleNamespace(pb=pb, api=api, uploads=[], states=["DONE"], reason="", refusals=[], job=None)
    hub.detail = pb.ProfileDetail(
        major_version=1,
        minor_version=3,
        execution_time=1000,
        cold_load_time=250_000,
        all_execution_times=[9000, 1000, 3000, 2000, 6000],
        execution_memory={"peak": {"lower": 1000, "upper": 5000}},
        layer_details=[
            {
                "name": "stem",
                "layer_type_name": "CONV_2D",
                "compute_unit": "COMPUTE_UNIT_NPU",
                "execution_time": 700,
            },
            {
                "name": "body",
                "layer_type_name": "ADD",
                "compute_unit": "COMPUTE_UNIT_NPU",
                "execution_time": 0,
            },
            {"name": "head", "layer_type_name": "TOPK", "compute_unit": "COMPUTE_UNIT_CPU"},
        ],
    )
    hub.compiled = "job.tflite", b"compiled"
    hub.answer = lambda feeds: {"y": [run("model.onnx", x=x) for x in feeds["x"]]}
    traits = ["os:android", "framework:tflite", "framework:onnx", "abi:aarch64-android", "chipset:sm8650"]

    def stand_in(function):
        name = function.__name__
        monkeypatch.setattr(api, name, create_autospec(getattr(api, name), side_effect=function))

    @stand_in
    def get_device_list(config, name, os, attributes, select):
        devices = [{"name": GALAXY, "os": version, "attributes": traits} for version in ("9", "14")]
        return pb.DeviceList(devices=[it for it in devices if name in ("", GALAXY) and os in ("", it["os"])])

    @stand_in
    def create_and_upload_model(config, path, **_):
        hub.uploads.append(Path(path).read_bytes())
        return pb.CreateUpdateResponse(id="m1")

    @stand_in
    def create_and_upload_dataset(config, path, name, **_):
        with h5py.File(path) as file:
            hub.feeds = h5_to_dataset_entries(file)
        return pb.CreateUpdateResponse(id="d1", expiration_time={"seconds": int(time.time()) + 3600})

    @stand_in
    def create_inference_job(config, job, project):
        if hub.refusals:
            raise hub.refusals.pop(0)
        hub.job, hub.project = job, project
        return pb.CreateUpdateResponse(id="j1")

    @stand_in
    def create_compile_job(config, job, project):
        hub.job = job
        job.compile_job_id, job.target_model.model_id = "j1", "m2"
        return pb.CreateUpdateResponse(id="j1")

    @stand_in
    def get_job(config, job_id):
        state = hub.states.pop(0) if len(hub.states) > 1 else hub.states[0]
        if callable(state):
            state = state()
        hub.job.job_state, hub.job.failure_reason = f"JOB_STATE_{state}", hub.reason
        return pb.Job(**{"compile_job" if isinstance(hub.job, pb.CompileJob) else "inference_job": hub.job})

    @stand_in
    def get_job_results(config, job_id):
        return pb.JobResult(inference_job_result={"detail": hub.detail, "output_dataset_id": "d2"})

    @stand_in
    def get_dataset(config, dataset_id):
        return pb.Dataset(dataset_id=dataset_id, permanent=True)

    @stand_in
    def download_dataset(config, dataset_id, file_path, verbose):
        with h5py.File(file_path, "w") as file:
            file.create_group("data")
            dataset_entries_to_h5(hub.answer(hub.feeds), file)
        return file_path

    @stand_in
    def download_model(config, model_id, file_path, verbose):
        file = Path(file_path, hub.compiled[0])
        file.write_bytes(hub.compiled[1])
        return str(file)

    return hub


@pytest.mark.parametrize(
    ("artifact", "threads"),
    [
        ("model.onnx", "--onnx_options intra_op_num_threads=2"),
        ("model.tflite", "--tflite_options number_of_threads=2"),
    ],
)
def test_ai_hub_profiles_in_the_keys_and_units_of_a_local_profile(ai_hub, artifact, threads):
    ai_hub.states = ["CREATED", "CREATED", "PROVISIONING_DEVICE", "UNSPECIFIED", "DONE"]
    notes = []
    device = galaxy(cloud_options={"project": "p1", "run_options": "--compute_unit npu"})
    result = ask(device, "profile", notes, artifact=artifact, runs=4, burn_ins=1, threads=2)

    assert ai_hub.uploads == [Path(artifact).read_bytes()]
    assert ai_hub.job.options == f"--max_profiler_iterations 5 {threads} --compute_unit npu"
    assert (ai_hub.job.device.os, ai_hub.job.is_profiling_on, ai_hub.project) == ("14", True, "p1")
    assert notes[1:3] == ["Job j1: queued", "Job j1: provisioning device"]
    assert result["latency_ms"] == {"mean": 3, "median": 2.5, "p90": 6, "p99": 6, "min": 1}
    assert result["throughput_qps"] == pytest.approx(1000 / 3)
    figures = [result[key] for key in ("runs", "spread", "load_ms", "first_run_ms", "peak_memory_bytes")]
    assert figures == [4, 0.8, 250, 9, 5000]
    assert [(it["mean_ms"], it["on_cpu"]) for it in result["layers"]] == [
        (0.7, False),
        (0, False),
        (None, True),
    ]
    assert result["warnings"] == ["1 of 3 layers ran on the CPU"]
    assert (result["device"]["provider"], result["device"]["processor"]) == ("NPU+CPU", "sm8650")
    assert "4 runs" in result["statistic"]
    parts = result, result["device"], result["latency_ms"], result["layers"][0]
    assert [keys - part.keys() for keys, part in zip(local_profile_keys(), parts, strict=True)] == [set()] * 4


def test_ai_hub_says_when_it_has_only_the_fastest_run(ai_hub):
    ai_hub.detail = ai_hub.pb.ProfileDetail(execution_time=1500)
    result = ask(galaxy(), "profile", artifact="model.tflite")
    assert result["latency_ms"] == {"mean": 1.5, "median": None, "p90": None, "p99": None, "min": 1.5}
    assert [result[key] for key in ("runs", "load_ms", "peak_memory_bytes")] == [None] * 3
    assert result["statistic"].startswith("the fastest run")


def test_ai_hub_may_stop_within_the_burn_ins(ai_hub):
    result = ask(galaxy(), "profile", artifact="model.tflite", burn_ins=10, method="wall")
    assert (result["runs"], result["latency_ms"]["mean"], result["layers"]) == (1, 6, [])
    assert "stopped after 5 runs" in result["warnings"][0]


def test_ai_hub_is_asked_again_when_throttled_without_a_second_upload(ai_hub):
    def unavailable():
        raise ai_hub.api.APIException(status_code=503)

    ai_hub.refusals = [ai_hub.api.APIException(status_code=429)] * 3
    ai_hub.states = [unavailable, "DONE"]
    assert ask(galaxy(), "profile", artifact="model.tflite")["runs"] == 5
    assert (len(ai_hub.uploads), ai_hub.api.create_inference_job.call_count) == (1, 4)
    ai_hub.refusals = [ai_hub.api.APIException(status_code=429)] * 100
    assert "Too Many Requests" in failure(galaxy(), "profile", artifact="model.tflite")


def test_ai_hub_failures_name_their_cause_and_no_secret(ai_hub):
    def message():
        return failure(galaxy(), "profile", artifact="model.tflite")

    ai_hub.refusals = [ai_hub.api.APIException(status_code=401)]
    assert "Failed to authenticate. Failure to authenticate is likely" in message()
    ai_hub.refusals = [ai_hub.api.APIException(f"<Sig>{SECRET}</Sig>", 403, f"file:storage{SIGNED}")]
    assert "storage failed, or is out of reach (403)" in message()
    for detail in (None, ai_hub.pb.ProfileDetail(major_version=1)):
        ai_hub.detail = detail
        assert "holds no timings" in message()
    ai_hub.states, ai_hub.reason = ["FAILED"], f"cannot read /m1{SIGNED} as a model"
    assert "the job failed: cannot read /m1?[hidden] as a model" in message()


def test_ai_hub_names_the_job_that_it_cannot_cancel(ai_hub, server):
    ai_hub.states = ["CREATED"]
    message = failure(galaxy(timeout=1), "profile", artifact="model.tflite")
    assert "within the timeout of 1 s; the last news was: Job j1: queued" in message
    assert message.endswith(f"goes on: {server.url}/jobs/j1/")
    handler = signal.getsignal(signal.SIGINT)
    ai_hub.states = [lambda: signal.raise_signal(signal.SIGINT)]
    with pytest.raises(watch.Interrupted, match="goes on"):
        ask(galaxy(), "profile", artifact="model.tflite")
    assert signal.getsignal(signal.SIGINT) is handler


def test_the_timeout_ends_a_call_that_blocks(ai_hub):
    ai_hub.states = [lambda: time.sleep(60)]
    start = time.monotonic()
    assert "timeout" in failure(galaxy(timeout=1), "profile", artifact="model.tflite")
    assert time.monotonic() - start < 30


def test_ai_hub_compiles_a_quantized_model_as_it_is(ai_hub):
    planish.onnx.quantize("model.onnx", "int8.onnx", calib="samples.npz")
    ai_hub.states = ["CREATED", "OPTIMIZING_MODEL", "DONE"]
    request = {"target": "litert", "shape": "2x3x8x8", "io_type": "int8", "io_layout": "nhwc"}
    result = ask(galaxy(), "compile", artifact="int8.onnx", output="out/int8.tflite", **request)
    assert ai_hub.uploads == [Path("int8.onnx").read_bytes()]
    assert not ai_hub.job.HasField("calibration_dataset")
    assert (
        ai_hub.job.options
        == "--target_runtime tflite --output_names y --force_channel_last_input x --quantize_io"
    )
    assert [(it.name, it.tensor_type.shape) for it in ai_hub.job.tensor_type_list.types] == [
        ("x", [2, 3, 8, 8])
    ]
    assert contents("out") == {"out/int8.tflite": b"compiled"}
    assert result["size_bytes"] == 8


def test_weights_in_a_file_of_their_own_travel_both_ways(ai_hub):
    x = samples(1)
    expected = run("model.onnx", x=x)
    files = {f"job.onnx/{name}": Path(name).read_bytes() for name in ("split.onnx", "split.data")}
    ai_hub.compiled = "job.onnx.zip", zipped(files)
    ask(galaxy(), "compile", artifact="split.onnx", output="out/model.onnx", target="onnxruntime", shape="")
    Path("out/sent.onnx").write_bytes(ai_hub.uploads[0])
    for file in ("out/sent.onnx", "out/model.onnx"):
        np.testing.assert_allclose(run(file, x=x), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("compiled", "reason"),
    [(("job.tflite", b""), "has no model"), (("job.bin", b"context"), "not a .tflite model")],
)
def test_a_compile_without_a_model_keeps_the_earlier_output(ai_hub, compiled, reason):
    ai_hub.compiled = compiled
    assert reason in failure(
        galaxy(), "compile", artifact="model.onnx", output="model.tflite", target="litert"
    )


@pytest.mark.parametrize("batch", [None, 2])
def test_ai_hub_runs_samples_in_order(ai_hub, batch):
    x = samples(5)
    np.savez("data.npz", x=x)
    result = ask(galaxy(), "invoke", artifact="model.onnx", data="data.npz", output="out.npz", batch=batch)
    assert [len(feed) for feed in ai_hub.feeds["x"]] == ([2] * 3 if batch else [1] * 5)
    assert (result["samples"], result["outputs"], ai_hub.job.is_profiling_on) == (5, ["y"], False)
    np.testing.assert_allclose(np.load("out.npz")["y"], run("model.onnx", x=x), atol=1e-5)


@pytest.mark.parametrize(
    ("outputs", "reason"), [({}, "has no outputs"), ({"y": [np.ones(1)]}, "1 of 3 feeds")]
)
def test_outputs_that_are_missing_are_an_error(ai_hub, outputs, reason):
    np.savez("data.npz", x=samples(3))
    ai_hub.answer = lambda feeds: outputs
    assert reason in failure(galaxy(), "invoke", artifact="model.onnx", data="data.npz", output="out.npz")


@pytest.mark.parametrize(
    ("settings", "changes", "reason"),
    [
        ({"cloud_options": {"api_token": SECRET}}, {}, "'api_token' is not one of the cloud_options"),
        (
            {"cloud_options": {"compile_options": "--target_runtime=qnn_dlc"}},
            {},
            "cannot hold --target_runtime",
        ),
        ({}, {"target": "tensorrt"}, "not for tensorrt"),
        ({}, {"artifact": "model.tflite"}, "needs a .onnx file"),
        ({}, {"artifact": "free.onnx"}, "pass --shape x=DIMS"),
        ({}, {"output": "model.onnx"}, "would overwrite an input"),
        ({}, {"shape": "x=1x3x8x8:2x3x8x8:4x3x8x8"}, "for one shape"),
        ({}, {"shape": "x=1x3x9x8"}, "unlike [1, 3, 9, 8]"),
        ({}, {"shape": "z=1x3x8x8"}, "the name of an input: x"),
    ],
)
def test_wrong_usage_uploads_nothing(ai_hub, settings, changes, reason):
    request = {"artifact": "model.onnx", "output": "out.tflite", "target": "litert"} | changes
    assert reason in failure(galaxy(**settings), "compile", kind=planish.UsageError, **request)
    assert ai_hub.uploads == []


def test_testing_an_ai_hub_device_finds_it_or_its_neighbours(ai_hub):
    assert ask(galaxy(cloud_options={"os": "9"}), "test")["device"]["system"] == "android 9"
    assert "with os 9, 14, not 12" in failure(galaxy(cloud_options={"os": "12"}), "test")
    assert f"the nearest are: {GALAXY}" in failure({"address": "qaihub://Galaxy"}, "test")
    assert ai_hub.uploads == []


# AWS Device Farm

TIMINGS = """\
INFO: Running benchmark for at least 1 iterations and at least 0 seconds but terminate \
if exceeding 150 seconds.
INFO: count=1 curr=9000
INFO: Running benchmark for at least 4 iterations and at least 0 seconds but terminate \
if exceeding 150 seconds.
INFO: count=4 first=2100 curr=1900 min=1900 max=2100 avg=2000 std=70
INFO: Inference timings in us: Init: 5000, First inference: 9000, Warmup (avg): 9000, Inference (avg): 2000
"""
LAYERS = TIMINGS.replace("2000", "2050") + (
    "INFO: Operator-wise Profiling Info for Regular Benchmark Runs:\n"
    "============================== Run Order ==============================\n"
    "\t[node type]\t[first]\t[avg ms]\t[%]\t[cdf%]\t[mem KB]\t[times called]\t[Name]\n"
    "\tCONV_2D\t1.600\t1.500\t100.000%\t100.000%\t0.000\t1\t[c]:0\n\n"
)


def arn(name):
    return f"arn:aws:devicefarm:us-west-2:000000000000:{name}"


def pixel(**settings):
    return {"address": f"aws://{PIXEL}", "benchmark_model": "benchmark_model", **settings}


def phone(name, version):
    return {"arn": arn(f"device:{version}"), "name": name, "os": version}


@pytest.fixture
def tflite(models):
    planish.onnx.compile("model.onnx", "model.tflite", target="litert")
    for name in ("benchmark_model", "benchmark.apk"):
        Path(name).write_bytes(b"made up")


class Farm:
    """The replies of a whole run, in parts, which botocore checks against its model of the service."""

    def __init__(self, stubber, server):
        self.reply, self.refuse, self.server = stubber.add_response, stubber.add_client_error, server
        self.uploads, self.requests = [], {}

    def finds(self):
        self.reply("list_devices", {"devices": [phone(PIXEL, "9")], "nextToken": "more"})
        self.reply("list_devices", {"devices": [], "nextToken": "last"})
        self.reply("list_devices", {"devices": [phone(PIXEL, "14"), phone("Other", "15")]})
        self.reply(
            "list_projects", {"projects": [{"name": "other", "arn": arn("other")}], "nextToken": "more"}
        )
        self.reply("list_projects", {"projects": [{"name": "planish", "arn": arn("project")}]})

    def offers(self, name):
        self.reply(
            "create_upload", {"upload": {"arn": arn(name), "url": f"{self.server.url}/{name}{SIGNED}"}}
        )
        self.uploads.append(name)

    def takes(self, *names):
        for name in names:
            self.offers(name)
            for state in ({}, {"upload": {"status": "PROCESSING"}}, {"upload": {"status": "SUCCEEDED"}}):
                self.reply("get_upload", state, {"arn": arn(name)})

    def starts(self):
        self.finds()
        self.takes("package", "spec")
        self.schedules()

    def schedules(self):
        self.reply("schedule_run", {"run": {"arn": arn("run")}})

    def ends(self, result="PASSED", **more):
        self.reply("get_run", {"run": {"arn": arn("run"), "status": "COMPLETED", "result": result, **more}})
        self.deletes()

    def deletes(self):
        for name in self.uploads:
            self.reply("delete_upload", {}, {"arn": arn(name)})

    def leaves(self, logs, output=""):
        folder = "Host_Machine_Files/$DEVICEFARM_LOG_DIR"
        self.server.files["CUSTOMER_ARTIFACT"] = zipped({f"{folder}/{name}.log": logs[name] for name in logs})
        self.server.files["TESTSPEC_OUTPUT"] = output.encode()
        self.reply("list_jobs", {"jobs": [{"arn": arn("job")}]})
        for kind, more in (("TESTSPEC_OUTPUT", {"nextToken": "more"}), ("CUSTOMER_ARTIFACT", {})):
            artifact = {"name": kind, "type": kind, "url": f"{self.server.url}/{kind}{SIGNED}"}
            self.reply("list_artifacts", {"artifacts": [artifact], **more})


@pytest.fixture
def farm(server, tflite, monkeypatch):
    from botocore.stub import Stubber
    from planish.clouds import device_farm

    client = device_farm.connect(None)
    monkeypatch.setattr(device_farm, "connect", lambda profile: client)
    with Stubber(client) as stubber:
        farm = Farm(stubber, server)
        farm.before = lambda name, act: client.meta.events.register(f"provide-client-params.*.{name}", act)
        farm.before("*", lambda params, model, **_: farm.requests.update({model.name: dict(params)}))
        yield farm
        stubber.assert_no_pending_responses()


def test_device_farm_profiles_through_pages_queues_and_throttling(farm, server):
    farm.refuse("list_devices", "ThrottlingException")
    farm.finds()
    farm.takes("package", "spec")
    server.failures = [503]
    farm.refuse("schedule_run", "LimitExceededException")
    farm.schedules()
    for status in ("PENDING_CONCURRENCY", "PENDING_DEVICE", "RUNNING"):
        farm.reply("get_run", {"run": {"status": status}})
    farm.refuse("get_run", "InternalFailure", http_status_code=500)
    farm.reply("get_run", {})
    farm.ends()
    farm.leaves({"timing": TIMINGS, "layers": LAYERS})
    notes = []
    result = ask(pixel(), "profile", notes, artifact="model.tflite", runs=4)

    assert (result["latency_ms"]["mean"], result["throughput_qps"], result["runs"]) == (2, 500, 4)
    assert [(layer["op"], layer["mean_ms"]) for layer in result["layers"]] == [("CONV_2D", 1.5)]
    assert result["device"]["system"] == "android 14"
    assert result["statistic"].startswith("the mean")
    assert local_profile_keys()[0] <= result.keys()
    assert "Run: pending device" in notes
    assert farm.requests["ListDevices"]["nextToken"] == "last"
    scheduled = farm.requests["ScheduleRun"]
    assert scheduled["projectArn"] == arn("project")
    assert scheduled["deviceSelectionConfiguration"]["filters"][0]["values"] == [arn("device:14")]
    assert scheduled["executionConfiguration"]["jobTimeoutMinutes"] == 60
    assert "appArn" not in scheduled


# Its phone is a folder. The benchmark there prints its arguments, one a line, and so does `am`.
ADB = """\
#!/bin/bash
case $1 in
  push) cp "$2" "${3/\\/data\\/local\\/tmp/$PHONE}" ;;
  shell) shift; line="$*"; sh -c "${line//\\/data\\/local\\/tmp/$PHONE}" ;;
  logcat) if [ "$2" = -d ]; then cat "$PHONE/logcat"; fi ;;
esac
"""
PRINTER = "#!/bin/sh\nprintf '%s\\n' \"$@\" 'timings in us' | tee \"$PHONE/logcat\"\n"


@pytest.mark.parametrize("benchmark", ["benchmark_model", "benchmark.apk"])
def test_the_uploaded_test_runs_and_keeps_flags_as_text(farm, server, tmp_path, benchmark):
    is_app = benchmark.endswith(".apk")
    flag = "--note='$(pwd)\";`pwd`#" + ("" if is_app else " two: words")
    Path("benchmark_model").write_text(PRINTER)
    farm.finds()
    farm.takes(*["app"] * is_app, "package", "spec")
    farm.schedules()
    farm.ends()
    farm.leaves({"timing": TIMINGS})
    device = pixel(benchmark_model=benchmark, benchmark_arguments=[flag])
    ask(device, "profile", artifact="model.tflite", method="wall", threads=3)
    assert farm.requests["ScheduleRun"].get("appArn") == (arn("app") if is_app else None)

    host = tmp_path / "host"
    zipfile.ZipFile(io.BytesIO(server.files["package"])).extractall(host)
    for name, script in {"adb": ADB, "am": PRINTER}.items():
        (host / name).write_text(script)
        (host / name).chmod(0o755)
    names = "PHONE", "DEVICEFARM_TEST_PACKAGE_PATH", "DEVICEFARM_LOG_DIR"
    environment = dict.fromkeys(names, str(host)) | {"PATH": f"{host}:{os.defpath}"}
    (command,) = yaml.safe_load(server.files["spec"])["phases"]["test"]["commands"]
    subprocess.run([shutil.which("bash"), "-c", command], env=environment, check=True, timeout=60)
    words = (host / "timing.log").read_text().splitlines()[:-1]
    assert {flag, "--num_threads=3", f"--graph={host}/planish.tflite"} <= set(
        words[-1].split() if is_app else words
    )
    assert (host / "planish.tflite").read_bytes() == Path("model.tflite").read_bytes()


def test_a_run_without_a_log_gives_the_services_reasons(farm):
    farm.starts()
    farm.ends("ERRORED", message="The device was lost")
    farm.leaves({}, f"adb: device offline\nfetched /package{SIGNED}")
    message = failure(pixel(), "profile", artifact="model.tflite")
    assert (
        "ended as ERRORED, with no log of benchmark_model; The device was lost; adb: device offline"
        in message
    )


def test_a_run_without_jobs_is_an_error(farm):
    farm.starts()
    farm.ends("SKIPPED")
    farm.reply("list_jobs", {})
    assert "ended as SKIPPED" in failure(pixel(), "profile", artifact="model.tflite")


def test_a_benchmark_that_fails_gives_its_own_error(farm):
    farm.starts()
    farm.ends("FAILED")
    farm.leaves({"timing": "ERROR: Failed to allocate tensors!\n"})
    assert "Failed to allocate tensors" in failure(pixel(), "profile", artifact="model.tflite")


def test_timings_outlast_a_failure_of_the_profiler(farm):
    farm.starts()
    farm.ends("FAILED")
    farm.leaves({"timing": TIMINGS})
    result = ask(pixel(), "profile", artifact="model.tflite")
    assert (result["latency_ms"]["mean"], result["layers"]) == (2, [])
    assert result["warnings"][-2].startswith("the layers were not timed")


@pytest.mark.parametrize("reason", ["the storage answered 403", "refused benchmark.zip: not a test"])
def test_an_upload_that_fails_is_deleted(farm, server, reason):
    farm.reply("list_devices", {"devices": [phone(PIXEL, "14")]})
    farm.reply("list_projects", {})
    farm.reply("create_project", {"project": {"arn": arn("project")}}, {"name": "planish"})
    farm.offers("package")
    if "403" in reason:
        server.failures = [403]
    else:
        farm.reply("get_upload", {"upload": {"status": "FAILED", "metadata": "not a test"}})
    farm.deletes()
    assert reason in failure(pixel(), "profile", artifact="model.tflite")


def test_a_run_is_not_scheduled_twice(farm):
    farm.finds()
    farm.takes("package", "spec")
    farm.refuse("schedule_run", "InternalFailure", f"Oops\nThe request was {SECRET}", 500)
    farm.deletes()
    assert failure(pixel(), "profile", artifact="model.tflite").endswith("ScheduleRun operation: Oops")


@pytest.mark.parametrize("stops", [True, False])
def test_the_timeout_stops_the_run(farm, stops):
    farm.starts()
    farm.before("GetRun", lambda **_: time.sleep(60))
    if stops:
        farm.reply("stop_run", {}, {"arn": arn("run")})
    else:
        farm.refuse("stop_run", "AccessDeniedException")
    farm.deletes()
    message = failure(pixel(timeout=3), "profile", artifact="model.tflite")
    assert "within the timeout of 3 s" in message
    assert ("the run was stopped" if stops else "may still be billed") in message


def test_ctrl_c_while_scheduling_still_stops_the_run(farm):
    farm.starts()
    farm.before("ScheduleRun", lambda **_: signal.raise_signal(signal.SIGINT))
    farm.reply("stop_run", {}, {"arn": arn("run")})
    farm.deletes()
    with pytest.raises(watch.Interrupted, match="the run was stopped"):
        ask(pixel(), "profile", artifact="model.tflite")


def test_device_farm_says_what_it_lacks(farm):
    usage = {"kind": planish.UsageError}
    assert "only profiles" in failure(pixel(), "invoke", **usage)
    assert "only profiles" in failure(pixel(), "compile", **usage)
    assert "needs a .tflite file" in failure(pixel(), "profile", artifact="model.onnx", **usage)
    assert "its own shapes" in failure(pixel(), "profile", artifact="model.tflite", shape="2x3x8x8", **usage)
    assert "set benchmark_model" in failure(pixel(benchmark_model=""), "test", **usage)
    farm.reply("list_projects", {})
    assert "no project 'team'" in failure(pixel(cloud_options={"project": "team"}), "test")
    farm.reply("list_projects", {})
    farm.reply("list_devices", {})
    assert "lists none" in failure(pixel(), "test")


# The program


def start(request, *prelude):
    program = [
        "-c",
        "; ".join([*prelude, "import runpy", "runpy.run_module('planish.clouds', None, '__main__')"]),
    ]
    command = [sys.executable, "-P", *(program if prelude else ["-m", "planish.clouds"]), json.dumps(request)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    out, err = process.communicate(timeout=120)
    assert SECRET not in out + err
    return process.returncode, json.loads(out), err


def serve_farm(server, on_call=lambda operation: None):
    replies = {
        "ListDevices": {"devices": [phone(PIXEL, "14")]},
        "ListProjects": {"projects": [{"name": "planish", "arn": arn("project")}]},
        "CreateUpload": {"upload": {"arn": arn("upload"), "url": f"{server.url}/upload{SIGNED}"}},
        "GetUpload": {"upload": {"status": "SUCCEEDED"}},
        "ScheduleRun": {"run": {"arn": arn("run")}},
    }
    server.operate = lambda operation: on_call(operation) or replies.get(operation, {})


def test_the_program_prints_one_result_and_no_log_of_the_client(server):
    Path("benchmark_model").touch()
    serve_farm(server)
    verbose = "import logging; logging.basicConfig(level=logging.DEBUG)"
    status, result, notes = finish(start({"do": "test", "device": pixel(name="phone")}, verbose))
    assert (status, result["supported"], result["device"]["host"]) == (0, True, PIXEL)
    assert "Nothing was uploaded" in notes
    assert "Signature" not in notes


@pytest.mark.parametrize("first", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_does_not_cut_the_cancelling_short(server, tflite, first):
    calls = []

    def on_call(operation):
        calls.append(operation)
        if operation in ("GetRun", "StopRun"):
            process.send_signal(first if operation == "GetRun" else signal.SIGTERM)

    serve_farm(server, on_call)
    process = start({"do": "profile", "device": pixel(name="phone"), "artifact": "model.tflite", **PROFILE})
    status, result, notes = finish(process)
    assert (status, result) == (128 + first, {"error": "interrupted", "is_usage": False})
    assert calls[-3:] == ["StopRun", "DeleteUpload", "DeleteUpload"]
    assert "the run was stopped" in notes


@pytest.mark.parametrize(
    "request_", [[], {"do": "test", "device": {"address": "local://"}}, {"device": pixel()}]
)
def test_the_program_refuses_a_wrong_request(request_):
    status, result, _ = finish(start(request_))
    assert (status, result["is_usage"]) == (2, True)


@pytest.mark.parametrize(
    ("device", "module", "remedy"), [(galaxy(), "qai_hub", "qai-hub"), (pixel(), "boto3", "boto3")]
)
def test_a_missing_client_names_its_package(device, module, remedy):
    request = {"do": "test", "device": {"name": "phone", **device}}
    status, result, _ = finish(start(request, f"import sys; sys.modules['{module}'] = None"))
    assert (status, result["is_usage"]) == (1, False)
    assert result["error"].endswith(f"pip install {remedy}")


@pytest.mark.parametrize(
    "text", [f"url: /a{SIGNED}&b=c", f"x-amz-security-token:{SECRET}", f"token {SECRET}", "AKIA" + "X" * 16]
)
def test_secrets_are_taken_out_of_messages(text):
    assert redact(f"Why? See {text} now").endswith("[hidden] now")
    assert redact("Why? The token is missing") == "Why? The token is missing"
