"""AWS Device Farm: profiles TFLite models on Android phones, with the user's benchmark_model."""

import contextlib
import functools
import json
import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import boto3
import botocore.config
import botocore.exceptions

from .. import _core
from .._core import Error, UsageError
from . import device_farm_package as package
from . import transfers
from .cloud import Cloud, Request, Result, version_key
from .watch import Watch

_REGION = "us-west-2"  # The only one that has the service.
_DEFAULT_PROJECT = "planish"
_THROTTLED = {"LimitExceededException", "ThrottlingException", "Throttling", "TooManyRequestsException"}
_AVAILABILITY = {"HIGHLY_AVAILABLE": 2, "AVAILABLE": 2, "BUSY": 1}
_TIMING_LOG, _LAYERS_LOG = "timing.log", "layers.log"


def connect(profile: str | None) -> Any:
    # Its own retries could schedule a run twice, and would hold up a cancellation.
    config = botocore.config.Config(connect_timeout=10, read_timeout=30, retries={"total_max_attempts": 1})
    return boto3.Session(profile_name=profile).client("devicefarm", region_name=_REGION, config=config)


def _is_throttled(error: Exception) -> bool:
    is_reply = isinstance(error, botocore.exceptions.ClientError)
    return is_reply and getattr(error, "response", {}).get("Error", {}).get("Code") in _THROTTLED


def _passes(error: Exception) -> bool:
    if isinstance(error, transfers.TransferError):
        return error.passes
    if isinstance(error, botocore.exceptions.ClientError):
        return _is_throttled(error) or error.response["ResponseMetadata"].get("HTTPStatusCode", 0) >= 500
    return isinstance(error, botocore.exceptions.ConnectionError | botocore.exceptions.HTTPClientError)


class DeviceFarm(Cloud):
    title = "AWS Device Farm"
    option_names = ("os", "project", "profile")

    def __init__(self, settings: Mapping[str, Any], watch: Watch) -> None:
        super().__init__(settings, watch)
        self._client = connect(self.options.get("profile") or None)

    @staticmethod
    def explain(error: Exception) -> str:
        if isinstance(error, botocore.exceptions.NoCredentialsError):
            return "there are no AWS credentials; `aws configure` stores some"
        if isinstance(error, botocore.exceptions.ClientError | botocore.exceptions.BotoCoreError):
            # After a wrong signature, the further lines quote the whole request.
            return str(error).partition("\n")[0]
        return Cloud.explain(error)

    def _ask(self, operation: str, **arguments: Any) -> Any:
        # A request that got no answer may have arrived, and projects can share a name.
        passes = _is_throttled if operation == "create_project" else _passes
        return self.watch.retry(lambda: getattr(self._client, operation)(**arguments), passes)

    def _list(self, things: str, **arguments: Any) -> Iterator[Any]:
        while True:
            page = self._ask(f"list_{things}", **arguments)
            yield from page.get(things, ())
            if not page.get("nextToken"):
                return
            arguments["nextToken"] = page["nextToken"]

    @functools.cached_property
    def _device(self) -> Any:
        android = {"attribute": "PLATFORM", "operator": "EQUALS", "values": ["ANDROID"]}
        offered = list(self._list("devices", filters=[android]))
        wanted = version_key(self.options.get("os", ""))
        found = [
            device
            for device in offered
            if device["name"] == self.device_name and version_key(device["os"])[: len(wanted)] == wanted
        ]
        if not found:
            raise self.no_such_device((device["name"], device["os"]) for device in offered)
        return max(
            found, key=lambda it: (version_key(it["os"]), _AVAILABILITY.get(it.get("availability"), 0))
        )

    def facts(self) -> Result:
        return {
            "host": self._device["name"],
            "system": f"android {self._device['os']}",
            "architecture": self._device.get("cpu", {}).get("architecture"),
            "processor": self._device["name"],
        }

    def _benchmark(self) -> Path:
        if not self.settings.get("benchmark_model"):
            raise UsageError("set benchmark_model to the path of that program for Android, or of its .apk")
        file = Path(self.settings["benchmark_model"]).expanduser()
        if not file.is_file():
            raise Error(f"there is no benchmark_model at '{file}'")
        return file

    def _find_project(self) -> str | None:
        """None if the default one has yet to be made."""
        name = self.options.get("project") or _DEFAULT_PROJECT
        for project in self._list("projects"):
            if name in (project["name"], project["arn"]):
                return str(project["arn"])
        if name != _DEFAULT_PROJECT:
            raise Error(f"{self.title} has no project '{name}'")
        return None

    @contextlib.contextmanager
    def _uploads(self) -> Iterator[list[str]]:
        """Those that are added to the list are deleted in the end, so that no model stays behind."""
        made: list[str] = []
        try:
            yield made
        finally:
            with self.watch.uninterrupted():
                for arn in made:
                    try:
                        self._ask("delete_upload", arn=arn)
                    except Exception as error:
                        self.watch.note(f"The upload {arn} stays: {self.explain(error)}")

    def _upload(self, project: str, file: Path, kind: str, made: list[str]) -> str:
        self.watch.note(f"Uploading {file.name} to {self.title}")
        upload = self._ask(
            "create_upload", projectArn=project, name=file.name, type=kind, contentType=transfers.CONTENT_TYPE
        )["upload"]
        made.append(upload["arn"])
        self.watch.retry(lambda: transfers.upload(file, upload["url"]), _passes)
        for _ in self.watch.polls():
            state = self._ask("get_upload", arn=upload["arn"]).get("upload", {})
            if state.get("status") == "FAILED":
                reason = state.get("message") or state.get("metadata") or "it gives no reason"
                raise Error(f"{self.title} refused {file.name}: {reason}")
            if state.get("status") == "SUCCEEDED":
                break
        return str(upload["arn"])

    def _stop(self, arn: str) -> str:
        try:
            with self.watch.uninterrupted():
                self._ask("stop_run", arn=arn)
        except Exception as error:
            return f"the run {arn} could not be stopped, and may still be billed: {self.explain(error)}"
        return "the run was stopped"

    def _run(self, **arguments: Any) -> Any:
        """Returns the run once it is over."""
        arn = None

        def schedule() -> None:
            nonlocal arn
            # Without the reply, there would be nothing to stop the run by.
            with self.watch.uninterrupted():
                arn = self._client.schedule_run(**arguments)["run"]["arn"]

        try:
            # After any other failure the run may exist, and a second would be billed too.
            self.watch.retry(schedule, _is_throttled)
            for _ in self.watch.polls():
                run = self._ask("get_run", arn=arn).get("run", {})
                status = run.get("status", "PENDING")
                if status == "COMPLETED":
                    break
                self.watch.note(f"Run: {status.lower().replace('_', ' ')}")
        except BaseException as error:
            if arn:
                error.add_note(self._stop(arn))
            raise
        return run

    def _measure(self, model: Path, benchmark: Path, passes: Mapping[str, list[str]]) -> Any:
        # A test of a web page is the kind that needs no app.
        kind = "APPIUM_PYTHON" if package.is_app(benchmark) else "APPIUM_WEB_PYTHON"
        with tempfile.TemporaryDirectory(prefix="planish-") as folder, self._uploads() as made:
            tests, spec = Path(folder, "benchmark.zip"), Path(folder, "benchmark.yml")
            package.write_package(tests, model, benchmark, passes)
            spec.write_text(package.SPEC)
            phone = {"attribute": "ARN", "operator": "IN", "values": [self._device["arn"]]}
            project = (
                self._find_project() or self._ask("create_project", name=_DEFAULT_PROJECT)["project"]["arn"]
            )
            upload = functools.partial(self._upload, project, made=made)
            return self._run(
                projectArn=project,
                name=f"planish {model.name}"[:256],
                deviceSelectionConfiguration={"filters": [phone], "maxDevices": 1},
                **({"appArn": upload(benchmark, "ANDROID_APP")} if package.is_app(benchmark) else {}),
                test={
                    "type": kind,
                    "testPackageArn": upload(tests, f"{kind}_TEST_PACKAGE"),
                    "testSpecArn": upload(spec, f"{kind}_TEST_SPEC"),
                },
                executionConfiguration={
                    # The service's own limit, within its bounds, ends a run that nothing here could stop.
                    "jobTimeoutMinutes": min(max(math.ceil(self.watch.timeout / 60), 5), 150),
                    "videoCapture": False,
                },
            )

    def _download(self, artifact: Any) -> bytes:
        return self.watch.retry(lambda: transfers.download(artifact["url"], artifact["name"]), _passes)

    def _logs(self, run: Any) -> dict[str, str]:
        jobs = list(self._list("jobs", arn=run["arn"]))
        files = [file for job in jobs for file in self._list("artifacts", arn=job["arn"], type="FILE")]
        logs: dict[str, str] = {}
        for file in files:
            if file["type"] == "CUSTOMER_ARTIFACT":
                logs |= package.read_logs(self._download(file))
        if logs.get(_TIMING_LOG, "").strip():
            return logs
        reasons = [it["message"] for it in [run, *jobs] if it.get("message")]
        for file in files:
            if file["type"] == "TESTSPEC_OUTPUT":
                reasons += self._download(file).decode(errors="replace").strip().splitlines()[-5:]
        ending = f"the run {run['arn']} ended as {run.get('result')}, with no log of benchmark_model"
        raise Error("; ".join([ending, *dict.fromkeys(filter(None, reasons))]))

    def profile(self, request: Request) -> Result:
        model, benchmark = self.timed_artifact(request, ".tflite"), self._benchmark()
        device = json.dumps(self.settings)
        counts = request["threads"], request.get("runs"), request["burn_ins"]
        passes = {_TIMING_LOG: _core.benchmark_flags(device, model, *counts, False)}
        if request["method"] == "layerwise":
            # The profiler slows a model down, so it gets runs of its own.
            passes[_LAYERS_LOG] = _core.benchmark_flags(device, model, *counts, True)
        run = self._measure(model, benchmark, passes)
        logs = self._logs(run)
        figures: dict[str, Any] = dict.fromkeys(["first_run_ms", "peak_memory_bytes", "delegation"])
        figures |= _core.read_benchmark_log(logs[_TIMING_LOG], model)
        if _LAYERS_LOG in passes:
            try:
                profiled = _core.read_benchmark_log(logs.get(_LAYERS_LOG, ""), model)
                figures |= {key: profiled[key] for key in profiled.keys() & {"layers", "delegation"}}
            except Error as error:
                figures["warnings"].append(f"the layers were not timed: {error}")
        if run.get("result") != "PASSED":
            figures["warnings"].append(f"{self.title} marks the run as {run.get('result')}")
        delegate = self.settings.get("delegate", "")
        provider = "CPU" if delegate in ("", "none") else delegate.upper()
        statistic = "the mean of the runs after the warm-up, by benchmark_model's clock"
        return self.profile_result(request, provider, figures) | {"statistic": statistic, "job": run["arn"]}

    def test(self, request: Request) -> Result:
        self._benchmark()
        self._find_project()
        return super().test(request)
