"""The embedded store, through the client, the commands, and all that records by itself."""

import getpass
import math
import multiprocessing
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import planish as library
import pytest
from command_support import planish, refusal, report, save_classifier
from hub_support import stored_contents
from planish.compile import ONNXRuntimeCompiler
from planish.core import HubContext
from planish.profile import ONNXRuntimeProfiler, ProfileError
from planish.tracking import Client

pytestmark = pytest.mark.usefixtures("workspace")


def home():
    return Path(os.environ["PLANISH_HOME"])


def runs(*options, **variables):
    return {
        run["name"]: run for run in report("runs", "list", "--limit", 10000, *options, **variables)["runs"]
    }


def test_a_tree_of_typed_runs_with_all_that_they_hold():
    client = Client()
    project = client.set_project("Zoo ünï")
    Path("folder/inner").mkdir(parents=True)
    Path("folder/inner/a b.txt").write_text("a")
    Path("empty").touch()
    with client.start_run("GRAPH", name="root") as root:
        client.log_batch(
            params=[("size", 224)],
            metrics=[("loss", 2.0, None), ("loss", 0.1 + 0.2, 1)],
            tags={"stage": "one"},
        )
        with client.start_run("demo_setup", name="nested"):
            client.log_metric("odd", math.nan)
            client.log_metric("again", 2)
            client.log_metric("again", 1)
        client.log_tag("stage", "two")
        client.log_artifact("folder")
        client.log_artifact("empty", name="named")
        with pytest.raises(library.Error, match="'size' is '224', and cannot change to '1'"):
            client.log_param("size", 1)
    with client.start_run("profile", name="later", parent_run_id=root.id):
        client.log_batch(
            params={f"p{index}": index for index in range(250)},
            metrics=[("m", step, step) for step in range(2500)],
        )

    shown = report("runs", "show", root.id)
    assert (shown["type"], shown["status"], shown["user"], shown["project_id"]) == (
        "graph",
        "FINISHED",
        getpass.getuser(),
        project.id,
    )
    assert (shown["params"], shown["metrics"], shown["tags"]["stage"]) == (
        {"size": "224"},
        {"loss": 0.1 + 0.2},
        "two",
    )
    later, nested = shown["children"]
    assert (nested["type"], nested["metrics"]) == ("demo_setup", {"again": 1, "odd": "NaN"})
    assert (len(later["params"]), later["metrics"]) == (250, {"m": 2499})
    assert report("runs", "download", root.id, "-o", "out")["files"] == [
        "out/folder/inner/a b.txt",
        "out/named/empty",
    ]
    assert Path("out/folder/inner/a b.txt").read_text() == "a"
    assert list(runs("--filter", "metrics.loss < 1 AND params.size = '224'", "--project", "Zoo ünï")) == [
        "root"
    ]
    assert "  nested" in planish("runs", "list").stdout
    assert "2499" in planish("runs", "compare", root.id, later["id"]).stdout
    assert "a b.txt" in planish("runs", "show", root.id).stdout


def test_mistakes_are_named():
    client = Client()
    with pytest.raises(library.UsageError, match="no run is open"):
        client.log_metric("a", 1)
    with client.start_run():
        with pytest.raises(library.Error, match=r"'long'.*at most 6000"):
            client.log_param("long", "x" * 6001)
        with pytest.raises(library.Error, match="missing"):
            client.log_artifact("missing")
        with pytest.raises(library.Error, match="must be relative"):
            client.log_artifact(__file__, name="../..")
    assert "no run 'x'" in refusal("runs", "show", "x")
    assert "no project 'x'" in refusal("runs", "list", "--project", "x")
    assert "expected a number at character 13" in refusal("runs", "list", "--filter", "metrics.a > b")


def test_a_run_that_raises_has_failed_and_one_whose_process_died_is_killed():
    client = Client()
    with pytest.raises(ZeroDivisionError), client.start_run(name="raises"):
        raise ZeroDivisionError("by zero")
    script = "from planish.tracking import *; run = Client().start_run(name='dies'); input('\\n')"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        assert runs()["dies"]["status"] == "RUNNING"
        process.kill()
    assert list(runs("--filter", "status = 'KILLED'")) == ["dies"]
    assert (runs()["raises"]["status"], runs()["raises"]["tags"]["planish.error"]) == (
        "FAILED",
        "ZeroDivisionError: by zero",
    )


def test_contents_are_stored_once_and_go_with_their_last_run():
    client = Client()
    Path("shared").write_text("shared")
    Path("own").write_text("own")
    with client.start_run() as first, client.start_run():
        client.log_artifact("shared")
        client.log_artifact("own")
    with client.start_run() as second:
        client.log_artifact("shared", name="elsewhere")
    assert stored_contents(home()) == [b"own", b"shared"]
    assert report("runs", "delete", first.id) == {"deleted": 2}
    assert stored_contents(home()) == [b"shared"]
    planish("runs", "delete", second.id)
    assert stored_contents(home()) == []


def log_some(number):
    client = Client()
    client.set_project("shared")
    for index in range(10):
        with client.start_run(name=f"{number} {index}"):
            Path(f"{number}.txt").write_text(f"{number} {index}")
            client.log_artifact(f"{number}.txt")


@pytest.mark.parametrize("between_machines", [False, True])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_share_a_store_that_is_backed_up_meanwhile(between_machines):
    if between_machines:
        (home() / "store").mkdir(parents=True)
        (home() / "store/shared-between-machines").touch()
    log_some(0)
    kept_open = Client()
    kept_open.set_project("shared")
    with multiprocessing.get_context("fork").Pool(4) as pool:
        writing = pool.map_async(log_some, range(1, 9))
        del kept_open
        planish("runs", "backup", "copy/store")
        writing.get(60)
    assert len(runs()) == 90
    assert report("runs", "check")["problems"] == []
    with closing(sqlite3.connect(home() / "store/runs.sqlite")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == (
            "delete" if between_machines else "wal",
        )
    there = {"env": {**os.environ, "PLANISH_HOME": "copy"}}
    assert len(runs(**there)) >= 10
    assert report("runs", "check", **there)["problems"] == []
    next(Path("copy/store/contents").glob("*/*")).write_text("changed")
    assert "missing or damaged" in planish("runs", "check", status=1, **there).stdout


def test_a_later_store_is_refused_and_stops_no_job():
    Client()
    with closing(sqlite3.connect(home() / "store/runs.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    assert "a later Planish" in refusal("runs", "list")
    save_classifier()
    assert "not recorded" in planish("deploy", "model.onnx", "--calib", "samples.npz", "-o", "out").stderr


def test_deploy_records_its_tree():
    save_classifier()
    result = report("deploy", "model.onnx", "--calib", "samples.npz", "-o", "out")
    root = report("runs", "show", result["run"]["id"])
    assert (root["status"], root["type"]) == ("FINISHED", "graph")
    assert root["metrics"]["latency_ms"] == result["delivered"]["latency_ms"]["median"]
    assert {"model_hash", "calibration_hash", "method"} <= root["params"].keys()
    assert root["tags"]["planish.version"] == library.__version__
    assert root["tags"]["device.runtime"] == result["device"]["runtime"]
    assert {child["name"] for child in root["children"]} == {build["name"] for build in result["candidates"]}
    assert {run["type"] for run in runs("--project", "model").values()} == {
        "graph",
        "compile",
        "profile",
        "eval",
    }
    planish("runs", "download", root["id"], "model.onnx", "-o", "again")
    assert Path("again/model.onnx").read_bytes() == Path("out/model.onnx").read_bytes()

    np.save("wrong.npy", np.zeros((4, 5), np.float32))
    message = refusal("deploy", "model.onnx", "--calib", "wrong.npy", "--project", "other", "-o", "out")
    [failed] = runs("--project", "other").values()
    assert failed["status"] == "FAILED"
    assert failed["tags"]["planish.error"] in message


def test_components_record_themselves():
    x = save_classifier()
    with HubContext("parts") as ctx:
        model = ONNXRuntimeCompiler(calibration_data=x).run(ctx, "model.onnx")
        timed = ONNXRuntimeProfiler(runs=3).run(ctx, model)
        with pytest.raises(ProfileError):
            ONNXRuntimeProfiler(name="fails").run(ctx, "missing.onnx")
    compiled = report("runs", "show", model.run_log.id)
    assert {"model_hash", "calibration_hash"} <= compiled["params"].keys()
    assert [artifact["path"] for artifact in compiled["artifacts"]] == ["graph.json", "model.onnx"]
    [child] = compiled["children"]
    assert (child["id"], child["metrics"]["latency_ms"]) == (timed.run_log.id, timed.latency.value)
    assert child["tags"]["device.name"] == "local"
    assert runs("--project", "parts")["fails"]["status"] == "FAILED"
