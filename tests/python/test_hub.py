"""The hub's server: who gets in, what stays text, and what survives."""

import base64
import csv
import http.client
import io
import itertools
import json
import multiprocessing
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest
from command_support import planish, refusal, report, save_classifier
from hub_support import ARTIFACTS, MLFLOW, Hub, stored_contents
from planish.tracking import Client

pytestmark = pytest.mark.usefixtures("workspace")


def test_a_key_is_always_needed_and_can_be_revoked(hub):
    assert f"The hub is at {hub.url}" in hub.greeting
    key = hub.new_key("ada")
    assert not any(
        secret.encode() in file.read_bytes()
        for secret in (key, hub.key)
        for file in hub.home.glob("store/*.sqlite*")
    )
    run = hub.new_run(key=key, user_id="someone else")
    assert hub.call("runs/get", run_id=run)["run"]["info"]["user_id"] == "ada"
    basic = "Basic " + base64.b64encode(f"any:{key}".encode()).decode()
    assert hub.send("GET", f"{MLFLOW}runs/get?run_id={run}", key="", Authorization=basic).status == 200
    planish("hub", "key", "revoke", "ada", **hub.here)
    for wrong in ("", key, hub.key[:-1]):
        for path in (
            f"{MLFLOW}runs/get?run_id={run}",
            f"{ARTIFACTS}?path=0/{run}/artifacts",
            "/api/planish/runs.csv",
        ):
            assert hub.send("GET", path, key=wrong).status == 401
    assert "valid key" in refusal("login", hub.url, "--key", key)
    assert "another hub serves" in refusal("hub", "serve", "--port", 0, **hub.here)
    assert "in use" in refusal("hub", "serve", "--port", hub.port)


def test_a_session_cannot_be_used_from_another_site_and_ends_with_its_key(hub):
    key = hub.new_key("ada")
    cookie = hub.send(
        "POST", "/api/planish/sign-in", json.dumps({"key": key}), key="", X_Planish="1"
    ).headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert key not in cookie
    creating = ("POST", f"{MLFLOW}runs/create", '{"experiment_id": "0"}', "")
    assert hub.send(*creating, Cookie=cookie.split(";")[0]).status == 401
    assert hub.send(*creating, Cookie=cookie.split(";")[0], X_Planish="1").status == 200
    assert (
        hub.send("GET", f"{MLFLOW}runs/create?experiment_id=0", key="", Cookie=cookie.split(";")[0]).status
        == 404
    )
    planish("hub", "key", "revoke", "ada", **hub.here)
    assert hub.send(*creating, Cookie=cookie.split(";")[0], X_Planish="1").status == 401


@pytest.mark.parametrize("hub", [["--max-artifact-gb", 1e-6]], indirect=True)
def test_artifacts_stay_files_inside_the_store_and_within_the_limit(hub):
    folder = f"{ARTIFACTS}/0/{hub.new_run()}/artifacts"
    assert hub.send("PUT", f"{folder}/a/page.html", b"<script>1</script>").status == 200
    page = hub.send("GET", f"{folder}/a/page.html")
    assert page.body == b"<script>1</script>"
    assert page.headers["Content-Type"] == "application/octet-stream"
    assert "sandbox" in page.headers["Content-Security-Policy"]
    assert page.headers["Content-Disposition"].startswith("attachment")
    for path in ("../../../x", "%2e%2e/x", "a//b", "a%0d%0ab", "a", "a/page.html/b", "%ff"):
        assert hub.send("PUT", f"{folder}/{path}", b"x").status == 400, path
    assert hub.send("GET", f"{folder}/../../../runs.sqlite").status == 400
    assert hub.send("PUT", f"{folder}/large", b"x" * 1001).status == 413
    assert hub.send("PUT", f"{folder}/large", iter([b"x" * 600] * 2)).status == 413
    assert stored_contents(hub.home) == [page.body]
    assert hub.send("DELETE", f"{folder}/a").status == 200
    assert stored_contents(hub.home) == []


def test_wrong_requests_are_refused_without_a_status_that_clients_would_repeat(hub):
    run = hub.new_run()
    for body in (
        "",
        "[",
        "[]",
        "[" * 100000,
        '{"run_id": 1}',
        b'{"run_id": "\xff"}',
        json.dumps({"run_id": run, "metrics": [{"key": "a"}]}),
    ):
        assert hub.send("POST", f"{MLFLOW}runs/log-batch", body).status == 400
    hub.call(
        "runs/log-batch",
        400,
        run_id=run,
        tags=[{"key": "kept", "value": ""}],
        metrics=[{"key": "a", "value": "x", "timestamp": 1}],
    )
    assert hub.call("runs/get", run_id=run)["run"]["data"]["tags"] == []
    assert hub.call("runs/nothing", 404)["error_code"] == "ENDPOINT_NOT_FOUND"
    hub.call("runs/delete", run_id=run)
    hub.call("runs/update", 400, run_id=run, end_time=1)
    assert hub.call("runs/search", experiment_ids=["0"]) == {"runs": []}
    hub.call("runs/restore", run_id=run)


def test_search(hub):
    for name, value in [("a'; --", 2), ("B", "NaN"), ("b%", 10), ("c", None)]:
        run = hub.new_run(run_name=name, tags=[{"key": "a b", "value": name}])
        if value:
            hub.call("runs/log-batch", run_id=run, metrics=[{"key": "m.x", "value": value, "timestamp": 1}])

    def names(**request):
        return [
            run["info"]["run_name"]
            for run in hub.call("runs/search", experiment_ids=["0"], **request)["runs"]
        ]

    assert (
        names(filter="metrics.m.x > 1.5 and metrics.`m.x` <= 2e0")
        == names(filter="""tags."a b" = "a'; --" """)
        == ["a'; --"]
    )
    assert names(filter="attributes.run_name LIKE 'b%'") == ["b%"]
    assert names(filter="run_name ILIKE 'b%'") == ["b%", "B"]
    assert (
        names(filter="run_name NOT IN ('B', 'c')")
        == names(order_by=["metrics.m.x DESC"], max_results=2)
        == ["b%", "a'; --"]
    )
    assert names(order_by=["metrics.m.x"], max_results=3, page_token="1") == ["b%", "c", "B"]
    assert names(filter="metrics.none > 0") == []
    for wrong in ("1.a = 1", "run_name = 'a' OR run_name = 'c'", "run_name = 'a", "metrics.a LIKE 'a'"):
        assert "expected" in hub.call("runs/search", 400, experiment_ids=["0"], filter=wrong)["message"]


def test_text_stays_text_in_a_spreadsheet(hub):
    run = hub.new_run(run_name='=SUM(1,"2")')
    hub.call(
        "runs/log-batch",
        run_id=run,
        params=[{"key": "@p", "value": "-1+1\nü"}],
        metrics=[{"key": "m", "value": -1.5, "timestamp": 1}],
    )
    [row] = csv.DictReader(
        io.StringIO(hub.send("GET", "/api/planish/runs.csv?experiment_id=0").body.decode("utf-8-sig"))
    )
    assert (row["name"], row["params.@p"], row["metrics.m"]) == ('\'=SUM(1,"2")', "'-1+1\nü", "-1.5")


def test_tls(tmp_path):
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    making = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-keyout",
        "key.pem",
        "-out",
        "cert.pem",
    ]
    subprocess.run([*making, *subject], check=True, capture_output=True)
    hub = Hub(tmp_path / "hub", "--tls-cert", "cert.pem", "--tls-key", "key.pem")
    try:
        url = hub.url.replace("http", "https")
        assert "verification" in refusal("login", url, "--key", hub.key)
        assert report("login", url, "--key", hub.key, "--ca-cert", "cert.pem")["name"] == "admin"
        with Client().start_run(name="secure"):
            assert report("runs", "list")["runs"][0]["user"] == "admin"
    finally:
        hub.stop()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_children_do_not_share_a_connection(hub):
    client = Client(hub.url, hub.key)
    client.set_project("forks")

    def log(number):
        for index in range(15):
            with client.start_run(name=f"{number} {index}"):
                client.log_param("who", f"{number} {index}")

    children = [multiprocessing.get_context("fork").Process(target=log, args=[number]) for number in range(3)]
    for child in children:
        child.start()
    log(3)
    for child in children:
        child.join()
    runs = report("runs", "list", "--limit", 100, **hub.here)["runs"]
    assert [(run["params"]["who"], run["status"]) for run in runs] == [
        (run["name"], "FINISHED") for run in runs
    ]
    assert len(runs) == 60


def test_records_wait_for_a_valid_key(hub):
    client = Client(hub.url, "wrong")
    client.set_project("later")
    with client.start_run(name="kept"):
        pass
    assert Client(hub.url, hub.key).flush() == 0
    assert [run["name"] for run in report("runs", "list", **hub.here)["runs"]] == ["kept"]


def test_records_wait_for_the_hub_and_land_once(hub):
    hub.log_in().kill()
    save_classifier()
    assert (
        "records wait on disk"
        in planish("deploy", "model.onnx", "--calib", "samples.npz", "-o", "out").stderr
    )
    assert "Latency" in planish("benchmark", "model.onnx", "--seconds", 0.1).stdout
    client = Client()
    client.set_project("offline")
    Path("notes").write_text("first")
    with client.start_run(name="parent") as parent, client.start_run(name="child"):
        client.log_metric("m", 1)
        client.log_artifact("notes", run_id=parent.id)
    Path("notes").write_text("changed since")
    assert "still wait" in refusal("runs", "sync")
    waiting = {path: path.read_bytes() for path in Path(os.environ["PLANISH_HOME"]).glob("outbox/*/0*")}
    hub.start()
    for _ in range(2):
        for path, contents in waiting.items():
            path.write_bytes(contents)
        planish("runs", "sync")
        [child] = report("runs", "show", parent.id)["children"]
        assert len(hub.call("metrics/get-history", run_id=child["id"], metric_key="m")["metrics"]) == 1
        runs = report("runs", "list")["runs"]
        assert [run["type"] for run in runs].count("graph") == 1
        assert {run["status"] for run in runs} == {"FINISHED"}
    assert b"first" in stored_contents(hub.home)


@pytest.mark.parametrize("kills", [5, pytest.param(100, marks=pytest.mark.hub)])
def test_nothing_acknowledged_is_lost_when_the_hub_is_killed(hub, kills):
    moments, done = random.Random(0), False

    def persist(call):
        for _ in range(2000):
            try:
                return call()
            except (OSError, http.client.HTTPException):
                time.sleep(0.005)
        raise AssertionError("the hub did not come back")

    def load(number):
        acknowledged = []
        for index in itertools.takewhile(lambda _: not done, itertools.count()):
            own = f"{number:016x}{index:016x}"
            points = [{"key": "m", "value": step, "step": step, "timestamp": 1} for step in range(20)]
            persist(lambda own=own: hub.new_run(tags=[{"key": "planish.id", "value": own}]))
            persist(lambda own=own, points=points: hub.call("runs/log-batch", run_id=own, metrics=points))
            assert (
                persist(lambda own=own: hub.send("PUT", f"{ARTIFACTS}/0/{own}/artifacts/f", own * 100)).status
                == 200
            )
            acknowledged.append(own)
        return acknowledged

    with ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(load, number) for number in range(4)]
        try:
            for _ in range(kills):
                time.sleep(moments.uniform(0.01, 0.15))
                hub.kill()
                hub.start()
        finally:
            done = True
    acknowledged = [run for future in loads for run in future.result()]
    assert len(acknowledged) > kills
    assert sorted(
        run["id"] for run in report("runs", "list", "--limit", 1000000, **hub.here)["runs"]
    ) == sorted(acknowledged)
    for run in acknowledged:
        assert len(hub.call("metrics/get-history", run_id=run, metric_key="m")["metrics"]) == 20
        assert hub.send("GET", quote(f"{ARTIFACTS}/0/{run}/artifacts/f")).body == run.encode() * 100
    assert report("runs", "check", **hub.here)["problems"] == []
