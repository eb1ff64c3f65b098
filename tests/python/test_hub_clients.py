"""Stock MLflow on either side, and a real browser. `make test-hub` runs these."""

import json
import os
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest
from command_support import planish, report, save_classifier
from device_support import free_port, is_listening, wait_until
from planish.tracking import Client

pytestmark = [pytest.mark.hub, pytest.mark.usefixtures("workspace")]

MLFLOW_BIN = Path(__file__).parents[2] / "build/mlflow/bin"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}


def with_mlflow(url, script, key=""):
    variables = {**os.environ, **QUIET, "MLFLOW_TRACKING_URI": url, "MLFLOW_TRACKING_TOKEN": key}
    command = [MLFLOW_BIN / "python", "-c", "import math, mlflow, pathlib\n" + textwrap.dedent(script)]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


def test_the_stock_client_logs_searches_and_downloads(hub):
    script = """
    mlflow.set_experiment("stock ü")
    pathlib.Path("empty").touch()
    with mlflow.start_run(run_name="parent") as parent:
        mlflow.log_params({"depth": 18})
        for step in range(3):
            mlflow.log_metrics({"loss": 1 / (step + 1), "odd": math.nan, "far": -math.inf}, step=step)
        with mlflow.start_run(run_name="child", nested=True) as child:
            mlflow.log_text("hello", "a folder/a+b &1 ü.txt")
            mlflow.log_artifact("empty")
    client = mlflow.MlflowClient()
    wanted = "metrics.loss < 0.5 and params.depth = '18'"
    found = mlflow.search_runs(filter_string=wanted, output_format="list")
    assert [(run.info.run_name, run.info.status) for run in found] == [("parent", "FINISHED")]
    assert math.isnan(found[0].data.metrics["odd"]) and found[0].data.metrics["far"] == -math.inf
    assert mlflow.get_parent_run(child.info.run_id).info.run_id == parent.info.run_id
    history = client.get_metric_history(parent.info.run_id, "loss")
    assert [point.value for point in history] == [1, 1 / 2, 1 / 3]
    page = client.search_runs([parent.info.experiment_id], max_results=1)
    assert client.search_runs([parent.info.experiment_id], page_token=page.token)[0].info.run_name == "parent"
    assert [file.path for file in client.list_artifacts(child.info.run_id)] == ["a folder", "empty"]
    folder = pathlib.Path(mlflow.artifacts.download_artifacts(run_id=child.info.run_id, dst_path="got"))
    assert (folder / "a folder/a+b &1 ü.txt").read_text() == "hello" and (folder / "empty").read_text() == ""
    assert mlflow.search_experiments(filter_string="name LIKE 'stock%'")[0].name == "stock ü"
    client.delete_run(child.info.run_id)
    assert len(mlflow.search_runs()) == 1
    client.restore_run(child.info.run_id)
    """
    with_mlflow(hub.url, script, hub.key)
    child, parent = report("runs", "list", **hub.here)["runs"]
    assert (child["parent"], parent["user"]) == (parent["id"], "admin")


def test_planish_logs_to_a_real_mlflow_server(monkeypatch):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("PLANISH_HUB_URL", url)
    client = Client()
    client.set_project("early")
    with client.start_run(name="before the server") as early, client.start_run(name="its child"):
        client.log_metric("odd", float("nan"))
    create = min(Path(os.environ["PLANISH_HOME"]).glob("outbox/*/0*.json"))
    first_record = create.read_bytes()
    serving = [
        MLFLOW_BIN / "mlflow",
        "server",
        "--port",
        str(port),
        "--workers",
        "1",
        "--backend-store-uri",
        "sqlite:///m.db",
    ]
    variables = {**os.environ, **QUIET, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(
        serving, env=variables, start_new_session=True, stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(lambda: is_listening(port), 120)
            planish("login", url, input="")
            planish("runs", "sync")
            create.write_bytes(first_record)
            save_classifier()
            run = report("deploy", "model.onnx", "--calib", "samples.npz", "-o", "out")["run"]["id"]
            assert len(report("runs", "list", "--project", "early")["runs"]) == 2
            assert [child["name"] for child in report("runs", "show", early.id)["children"]] == ["its child"]
            planish("runs", "download", run, "-o", "again")
            assert Path("again/model.onnx").read_bytes() == Path("out/model.onnx").read_bytes()
            candidates = len(json.loads(Path("out/report.json").read_text())["candidates"])
            script = f"""
            assert mlflow.get_run("{run}").info.status == "FINISHED"
            wanted = "tags.mlflow.parentRunId = '{run}'"
            below = mlflow.search_runs(experiment_names=["model"], filter_string=wanted)
            assert len(below) == {candidates}
            """
            with_mlflow(url, script)
            planish("runs", "delete", run)
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.fixture
def page(hub):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path="/usr/bin/chromium").new_page()
        page.set_default_timeout(10_000)
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and problems.append(message.text),
        )
        page.goto(hub.url)
        page.get_by_label("Key").fill("wrong")
        page.get_by_role("button", name="Sign in").click()
        page.get_by_text("that key is wrong").wait_for()
        page.get_by_label("Key").fill(hub.key)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("heading", name="Projects").wait_for()
        yield page
        assert problems == []


def test_from_sign_in_to_a_comparison_and_a_download(hub, page):
    hub.log_in().add_worker()
    save_classifier()
    result = report("deploy", "model.onnx", "--calib", "samples.npz", "-o", "out")
    page.reload()
    page.get_by_role("link", name="model").click()
    page.get_by_label("Select float, as given").check()
    page.get_by_label("Select INT8", exact=True).check()
    page.get_by_role("button", name="Compare").click()
    page.get_by_role("heading", name="2 runs side by side").wait_for()
    assert page.locator("circle").count() == 2
    page.locator("table").get_by_role("link", name="float, as given").click()
    page.get_by_role("link", name="Compare with experiments").click()
    page.get_by_role("heading", name="and its experiments").wait_for()
    assert page.locator("table").first.locator("tbody tr").count() == len(result["candidates"])

    page.goto(result["run"]["url"])
    page.locator("rect.column").nth(2).click()
    assert "body/conv2" in page.locator("tr.selected").inner_text()
    assert page.locator("g.node").count() >= 9
    with page.expect_download() as download:
        page.get_by_role("link", name="model.onnx", exact=True).click()
    assert Path(download.value.path()).read_bytes() == Path("out/model.onnx").read_bytes()

    page.get_by_role("link", name="Devices and queue").click()
    page.get_by_text("No job is waiting").wait_for()
    planish("benchmark", "model.onnx", "--device", "hub://board", "--seconds", 0.1)
    page.get_by_role("link", name="benchmark model.onnx").wait_for()
    page.get_by_role("button", name="Sign out").click()
    page.get_by_role("heading", name="Sign in").wait_for()


def test_search_and_order_and_text_that_looks_like_markup(hub, page):
    markup = "<img src=x onerror=\"document.title='run'\">'`"
    client = Client(hub.url, hub.key)
    project = client.set_project(markup)
    Path("page.html").write_text("<script>document.title = 'run'</script>")
    for index in range(60):
        with client.start_run(markup, name=f"{markup} {index}") as run:
            client.log_batch(params={markup: markup}, tags={markup: markup}, metrics=[(markup, index, index)])
            client.log_artifact("page.html", name=markup)
    page.goto(f"{hub.url}/projects/{project.id}")
    page.get_by_role("button", name="Show more").click()
    page.get_by_role("link", name=f"{markup} 0", exact=True).wait_for()
    page.get_by_role("button", name=markup).click()
    page.get_by_role("button", name="↑").wait_for()
    assert page.locator("tbody a").first.inner_text() == f"{markup} 0"
    page.get_by_label("Search runs").fill("'` 59")
    page.get_by_role("link", name=f"{markup} 0", exact=True).wait_for(state="detached")
    page.locator("tbody a").click()
    with page.expect_download():
        page.get_by_role("link", name="page.html").click()
    assert page.locator("main img").count() == 0
    assert page.title() == f"{run.name} · Planish"
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    page.get_by_label("Search runs").wait_for()
    hub.call("runs/get", 404, run_id=run.id)
