"""Boards behind the hub's queue, with real workers. Engines come from the doubles of TensorRT."""

import contextlib
import itertools
import json
import re
import signal
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_support import build, planish, refusal, report, run, save_classifier
from device_support import save_endless_model, started, wait_until
from hub_support import MLFLOW, interrupt, stored_contents
from tensorrt_support import Board, save_mobile

pytestmark = pytest.mark.usefixtures("workspace")

QUEUED = ["--device", "hub://board"]
BENCHMARK = ["benchmark", "model.onnx", *QUEUED, "--seconds", 0.1]
short_lease = pytest.mark.parametrize("hub", [["--lease", 1.5]], indirect=True)


def add_gpu_worker(hub, **variables):
    save_mobile()
    gpu = Board(hub.home / "tensorrt", **variables).add()
    return gpu, hub.log_in().add_worker("gpu")


def test_every_command_takes_a_queued_board(hub):
    x = save_classifier()
    hub.log_in().add_worker()
    planish("device", "add", "far", "hub://board")
    result = report("deploy", "model.onnx", "--calib", "samples.npz", "--device", "far", "-o", "out")
    assert result["device"]["name"] == "far"
    assert result["run"]["url"].startswith(hub.url)
    assert report("profile", "model.onnx", "--device", "far", "--runs", 3)["layers"]
    planish("invoke", "model.onnx", "--data", "samples.npz", "--device", "far", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), run("model.onnx", x=x), atol=1e-6)
    assert report("eval", "model.onnx", "--data", "samples.npz", "--device", "far")["top1"] == 100
    assert [job["label"] for job in hub.jobs()[:2]] == ["evaluate model.onnx"] * 2
    assert not any(x[5].tobytes() in contents for contents in stored_contents(hub.home))
    assert report("device", "test", "far")["supported"]
    assert "has no board 'other', only board" in refusal("profile", "model.onnx", "--device", "hub://other")
    assert "trtexec is neither" in refusal(
        "compile", "model.onnx", "--target", "tensorrt", *QUEUED, "-o", "a.engine"
    )
    assert "takes no settings" in refusal(
        "device", "add", "own", "hub://board", "--launcher", "sudo", status=2
    )


def test_a_worker_loads_only_engines_that_it_built(hub):
    gpu, _ = add_gpu_worker(hub)
    deploying = ["deploy", "model.onnx", "--calib", "samples.npz", "--target", "tensorrt", "--max-drop", 20]
    assert report(*deploying, *QUEUED, "--max-builds", 2, "-o", "out")["verdict"]["quantized"]
    assert report("eval", "out/model.engine", "--data", "samples.npz", *QUEUED)["samples"] == 64
    subprocess.run([gpu.trtexec, "--onnx=model.onnx", "--saveEngine=other.engine"], check=True)
    for command in (["profile"], ["eval", "--data", "samples.npz"]):
        assert "only engines that it built" in refusal(*command, "other.engine", *QUEUED)


def test_a_job_has_typed_options_and_a_worker_reaches_only_its_own(hub):
    save_classifier()
    worker = hub.log_in().add_worker()
    job = report(*BENCHMARK)["job"]
    with contextlib.closing(sqlite3.connect(hub.home / "store/runs.sqlite")) as database:
        request = json.loads(database.execute("SELECT request FROM jobs").fetchone()[0])
    outside = {**request["models"][0], "main": "../a", "files": {"../a": "0" * 64}}
    for change in (
        {"flags": ["--plugins=x"]},
        {"kind": "shell"},
        {"threads": -1},
        {"models": [outside]},
        {"version": 2},
    ):
        hub.call(
            "jobs/submit", 400, id="1" * 32, board="board", time_limit=9, files={}, request=request | change
        )
    for endpoint in ("jobs/list", "jobs/wait", "boards/list", "runs/search", "worker/renew"):
        hub.call(endpoint, 403, worker.key, id=job, lease="guess")
    hub.call("worker/claim", 403, worker.key, board="other")
    hub.call("worker/claim", 403, board="board")
    for path in (f"/api/planish/files/{job}/profile.json", "/api/planish/runs.csv", f"{MLFLOW}runs/get"):
        assert hub.send("GET", path, key=worker.key).status == 403
    assert "is admin's" in hub.call("jobs/cancel", 403, hub.new_key("other"), id=job)["message"]


def test_five_users_never_overlap_on_one_board(hub):
    save_classifier()
    hub.log_in().add_worker()
    hub.add_worker()
    with contextlib.ExitStack() as stack:
        users = [
            stack.enter_context(
                started(*BENCHMARK[:-1], 0.5, "--baseline", name, env=hub.variables(hub.new_key(name)))
            )
            for name in "abcde"
        ]
        printed = [user.communicate(timeout=60) for user in users]
    assert all("Latency: " in output for output, _ in printed)
    assert any("your position in the queue" in errors for _, errors in printed)
    jobs = sorted(hub.jobs("done"), key=lambda job: job["started"])
    assert sorted(job["owner"] for job in jobs) == list("abcde")
    assert all(first["ended"] <= second["started"] for first, second in itertools.pairwise(jobs))


@short_lease
@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGSTOP])
def test_a_silent_workers_job_runs_again_and_has_one_result(hub, mishap):
    gpu, first = add_gpu_worker(hub, build_seconds=2)
    submitted = report(*BENCHMARK, "--detach")
    wait_until(lambda: gpu.calls("--onnx"))
    first.send_signal(mishap)
    hub.add_worker("gpu")
    result = report("jobs", "attach", submitted["job"])
    assert Path(result["engine"]).read_bytes() in stored_contents(hub.home)
    first.send_signal(signal.SIGCONT)
    wait_until(lambda: mishap == signal.SIGKILL or "does not hold" in (hub.home / "worker-0.log").read_text())
    assert [(job["state"], job["attempts"]) for job in hub.jobs()] == [("done", 2)]
    assert (
        len(hub.call("metrics/get-history", run_id=submitted["run"], metric_key="latency_ms")["metrics"]) == 1
    )
    assert "fell silent" in planish("jobs", "log", submitted["job"]).stdout


@short_lease
def test_a_job_that_kills_its_workers_is_given_up(hub):
    _, worker = add_gpu_worker(hub, build_seconds=60)
    submitted = report(*BENCHMARK, "--detach")
    for attempt in (1, 2, 3):
        wait_until(lambda attempt=attempt: [job["attempts"] for job in hub.jobs("running")] == [attempt])
        worker.kill()
        worker = hub.add_worker("gpu")
    assert "fell silent 3 times" in refusal("jobs", "attach", submitted["job"])
    assert report("runs", "show", submitted["run"])["status"] == "FAILED"


def test_a_job_can_be_cancelled_and_has_a_time_limit(hub):
    hub.log_in().add_worker()
    endless = ["benchmark", save_endless_model(), *QUEUED]
    running, waiting = (report(*endless, "--detach")["job"] for _ in range(2))
    wait_until(lambda: hub.jobs("running"))
    assert "queued, 1 ahead" in planish("jobs").stdout
    for job in (waiting, running):
        planish("jobs", "cancel", job)
    wait_until(lambda: len(hub.jobs("cancelled")) == 2)
    assert "time limit of 1 s" in planish(*endless, "--time-limit", 1, status=1).stderr


def test_ctrl_c_cancels_during_the_upload_and_detaches_after_it(hub):
    gpu, _ = add_gpu_worker(hub, build_seconds=2)
    with started(*BENCHMARK, "--project", "p", "--baseline", "b") as process:
        wait_until(lambda: gpu.calls("--onnx"))
        job = re.search(r"planish jobs attach (\w+)", interrupt(process))[1]
    assert "Latency: 1.02 ms" in planish("jobs", "attach", job).stdout
    assert report("eval", "p/b/p_b.engine", "--data", "samples.npz", *QUEUED)["top1"] > 95

    onnx.save(
        build("g (float[1,4096] x, float[4096,8192] W) => (float[1,8192] y) { y = MatMul(x, W) }", W=0.5),
        "large.onnx",
    )
    with started("benchmark", "large.onnx", *QUEUED) as process:
        wait_until(lambda: hub.jobs("uploading"), 60)
        assert "attach" not in interrupt(process)
    assert [job["label"] for job in hub.jobs("cancelled")] == ["benchmark large.onnx"]


@pytest.mark.parametrize("target", ["tensorrt", "onnxruntime"])
def test_weights_can_stay_at_home(hub, target):
    add_gpu_worker(hub)
    printed = planish(*BENCHMARK, "--no-weights", "--target", target).stdout
    assert "timed on random weights" in printed
    assert not list(Path().rglob("*.engine"))
    assert report("runs", "list")["runs"][0]["tags"]["weights"] == "random"
    for tensor in onnx.load("model.onnx").graph.initializer:
        assert not any(tensor.raw_data[:16] in contents for contents in stored_contents(hub.home))


def test_weights_in_other_places_stay_at_home_too(hub):
    hub.log_in().add_worker()
    codes = np.arange(8, 56, dtype=np.int8)
    text = f"""g (int64[2] ids) => (float[2,8] y) <float scale = {{0.1}}> {{
      table = Constant<value = int8[6,8] {{{",".join(map(str, codes))}}}>()
      rows = Gather(table, ids)  y = DequantizeLinear(rows, scale) }}"""
    onnx.save(build(text), "model.onnx")
    planish(*BENCHMARK, "--no-weights")
    assert not any(codes.tobytes() in contents for contents in stored_contents(hub.home))
    onnx.save(
        build("g (float[1,2] x) => (float[1,1] y) { y = local.Fit<weights = [1.0, 2.0]>(x) }"), "model.onnx"
    )
    planish(*BENCHMARK, "--no-weights", status=1)
    assert len(hub.jobs()) == 1


def test_a_job_waits_while_its_device_is_down(hub):
    save_classifier()
    launcher = Path("launcher").absolute()
    launcher.symlink_to("/usr/bin/env")
    planish("device", "add", "flaky", "local://", "--launcher", launcher)
    hub.log_in().add_worker("flaky")
    launcher.unlink()
    job = report(*BENCHMARK, "--detach")["job"]
    wait_until(lambda: "gave it back" in planish("jobs", "log", job).stdout)
    launcher.symlink_to("/usr/bin/env")
    assert "Latency" in planish("jobs", "attach", job).stdout


def test_benchmark_needs_no_hub():
    save_classifier()
    baseline = report("benchmark", "model.onnx", "--seconds", 0.1)
    assert "so this one is 'model_1'" in planish("benchmark", "model.onnx", "--seconds", 0.1).stderr
    planish("benchmark", "model.onnx", "--seconds", 0.1, "--experiment", "again")
    shown = report("runs", "show", baseline["run"])
    assert shown["metrics"]["latency_ms"] == baseline["latency_ms"]["median"]
    assert [(child["name"], child["status"]) for child in shown["children"]] == [("again", "FINISHED")]
    assert "no baseline 'none'" in refusal(
        "benchmark", "model.onnx", "--baseline", "none", "--experiment", "a"
    )
    assert "cannot name a project" in refusal("benchmark", "model.onnx", "--project", "../up", status=2)
    assert "planish login" in refusal(*BENCHMARK)
