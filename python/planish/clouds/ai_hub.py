"""Qualcomm AI Hub: compiles, profiles and runs ONNX and TFLite models."""

import functools
import re
import shlex
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import qai_hub

from .._core import Error, UsageError
from . import ai_hub_data, ai_hub_models
from .ai_hub_profile import compute_units, read_profile
from .cloud import RUNTIMES, Cloud, Request, Result, version_key
from .staging import staged
from .watch import Reply, Watch

_DEFAULT_RUNS = 100
_TARGETS = {"onnxruntime": ".onnx", "litert": ".tflite"}
_THREAD_OPTIONS = {
    ".onnx": ("--onnx_options", "intra_op_num_threads"),
    ".tflite": ("--tflite_options", "number_of_threads"),
}


def _is_throttled(error: Exception) -> bool:
    return isinstance(error, qai_hub.client.RateLimitedError)


class AIHub(Cloud):
    title = "Qualcomm AI Hub"
    option_names = ("os", "project", "profile", "compile_options", "run_options")

    def __init__(self, settings: Mapping[str, Any], watch: Watch) -> None:
        super().__init__(settings, watch)
        self._client = qai_hub.Client(profile=self.options.get("profile") or None)
        self._client.set_verbose(False)
        self._project = self.options.get("project") or None

    @staticmethod
    def explain(error: Exception) -> str:
        if isinstance(error, qai_hub.InternalError) and error.__cause__:
            # Its text may quote the storage's reply, wrapped so that a signature is past recognizing.
            cause = getattr(error.__cause__, "status_code", None) or type(error.__cause__).__name__
            return f"AI Hub or its storage failed, or is out of reach ({cause})"
        if isinstance(error, qai_hub.Error):
            return " ".join(re.sub(r"[┌─┐└┘]|^\| | \|$", " ", str(error), flags=re.MULTILINE).split())
        return Cloud.explain(error)

    def _ask(self, call: Callable[[], Reply]) -> Reply:
        """For a call that does no harm if it arrives twice."""
        return self.watch.retry(
            call, lambda error: _is_throttled(error) or isinstance(error, qai_hub.InternalError)
        )

    @functools.cached_property
    def _device(self) -> Any:
        name, os = self.device_name, self.options.get("os", "")
        found = self._ask(lambda: self._client.get_devices(name, os))
        if not found:
            offered = self._ask(self._client.get_devices)
            raise self.no_such_device((device.name, device.os) for device in offered)
        return max(found, key=lambda device: version_key(device.os))

    def facts(self) -> Result:
        traits = dict(text.partition(":")[::2] for text in reversed(self._device.attributes))
        return {
            "host": self._device.name,
            "system": f"{traits.get('os', '')} {self._device.os}".strip(),
            "architecture": traits.get("abi", "").partition("-")[0] or None,
            "processor": traits.get("chipset", self._device.name),
            "accelerators": [f"Hexagon {traits['hexagon']}"] if "hexagon" in traits else [],
        }

    def _options(self, key: str, own: Mapping[str, str]) -> str:
        """The user's options under `key`, after those that follow from the request."""
        theirs = self.options.get(key, "")
        for flag in sorted(own.keys() & set(re.split(r"[\s=]", theirs))):
            raise UsageError(f"{key} cannot hold {flag}, which Planish sets for this job")
        return f"{shlex.join(word for pair in own.items() for word in pair if word)} {theirs}".strip()

    def _run_options(self, file: Path, threads: int, own: dict[str, str]) -> str:
        if threads:
            flag, name = _THREAD_OPTIONS[file.suffix]
            own[flag] = f"{name}={threads}"
        delegate = self.settings.get("delegate", "") if file.suffix == ".tflite" else ""
        if delegate == "none":
            raise UsageError(
                "AI Hub always uses a delegate; for the CPU, set run_options to --compute_unit cpu"
            )
        return self._options("run_options", own | ({"--tflite_delegates": delegate} if delegate else {}))

    def _run(self, submit: Callable[..., Any], file: Path, samples: Any = None, **arguments: Any) -> Any:
        """Uploads, and returns the job once it has succeeded."""
        device = self._device
        self.watch.note(f"Uploading {file.name} to {self.title}")
        # Uploaded beforehand, they need not travel again when the job is turned away.
        with ai_hub_models.uploadable(file) as path:
            model = self._ask(lambda: self._client.upload_model(str(path), project=self._project))
        if samples:
            arguments["inputs"] = self._ask(
                lambda: self._client.upload_dataset(samples, project=self._project)
            )
        job = self.watch.retry(
            lambda: submit(model, device, retry=False, project=self._project, **arguments), _is_throttled
        )
        try:
            for _ in self.watch.polls():
                status = self._ask(job.get_status)
                if status.finished:
                    break
                state = "queued" if status.pending else status.code.lower().replace("_", " ")
                self.watch.note(f"Job {job.job_id}: {state}")
        except BaseException as error:
            error.add_note(f"AI Hub's client cannot cancel a job, so this one goes on: {job.url}")
            raise
        if not status.success:
            raise Error(f"the job failed: {status.message or 'AI Hub gives no reason'} ({job.url})")
        return job

    def profile(self, request: Request) -> Result:
        file = self.timed_artifact(request, *RUNTIMES)
        iterations = (request.get("runs") or _DEFAULT_RUNS) + request["burn_ins"]
        options = self._run_options(file, request["threads"], {"--max_profiler_iterations": str(iterations)})
        job = self._run(self._client.submit_inference_job, file, options=options, profile=True)
        profile = self._ask(job.download_profile)
        figures = read_profile(profile, request["burn_ins"], request["method"] == "layerwise")
        if figures is None:
            raise Error(f"the job succeeded, but its profile holds no timings ({job.url})")
        if self.settings.get("benchmark_arguments"):
            figures["warnings"].append("AI Hub does not run benchmark_model, so its arguments were not used")
        provider = "+".join(compute_units(profile)) or "units that it does not name"
        return self.profile_result(request, provider, figures) | {"job": job.url}

    def compile(self, request: Request) -> Result:
        file, output, target = self.artifact(request, ".onnx"), Path(request["output"]), request["target"]
        if target not in _TARGETS:
            raise UsageError(f"{self.title} compiles for {' and '.join(_TARGETS)}, not for {target}")
        suffix = _TARGETS[target]
        inputs, outputs = ai_hub_models.ports(file)
        specs = ai_hub_models.input_specs(inputs, request.get("shape") or "")
        own = {"--target_runtime": suffix[1:]} | ai_hub_models.port_options(inputs, outputs, request)
        options = self._options("compile_options", own)
        with staged(output, [file]) as result, tempfile.TemporaryDirectory(prefix="planish-") as folder:
            start = time.monotonic()
            job = self._run(self._client.submit_compile_job, file, input_specs=specs, options=options)
            seconds = time.monotonic() - start
            download = self._ask(lambda: job.download_target_model(folder))
            if not download or Path(download).stat().st_size == 0:
                raise Error(f"the job succeeded, but has no model ({job.url})")
            ai_hub_models.unpack(Path(download), result, suffix)
            size = sum(part.stat().st_size for part in result.parent.iterdir())
        return {
            "output": request["output"],
            "target": target,
            "size_bytes": size,
            "check": {"compared": False},
            "device": self.describe(RUNTIMES[suffix], self.title),
            "built_with": options,
            "build_seconds": seconds,
            "notes": [],
            "job": job.url,
        }

    def invoke(self, request: Request) -> Result:
        file, data = self.artifact(request, *RUNTIMES), Path(request["data"])
        batch = request.get("batch") or 1
        feeds, count = ai_hub_data.read_feeds(data, batch)
        options = self._run_options(file, 0, {})
        with staged(Path(request["output"]), [file, data]) as result:
            job = self._run(self._client.submit_inference_job, file, feeds, options=options, profile=False)
            outputs = self._ask(job.download_output_data)
            if not outputs:
                raise Error(f"the job succeeded, but has no outputs ({job.url})")
            ai_hub_data.write_outputs(result, outputs, count, batch)
        return {
            "artifact": request["artifact"],
            "device": self.describe(RUNTIMES[file.suffix], self.title),
            "warnings": [],
            "output": request["output"],
            "outputs": list(outputs),
            "samples": count,
            "job": job.url,
        }
