"""What all cloud devices have in common."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from .._core import Error, UsageError
from .watch import Watch

Request: TypeAlias = Mapping[str, Any]
Result: TypeAlias = dict[str, Any]

RUNTIMES = {".onnx": "ONNX Runtime", ".tflite": "LiteRT"}


def version_key(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


class Cloud:
    """One device of a service. It has a method for each request."""

    title: ClassVar[str]
    option_names: ClassVar[tuple[str, ...]]

    def __init__(self, settings: Mapping[str, Any], watch: Watch) -> None:
        self.settings = settings
        self.watch = watch
        self.device_name: str = settings["address"].partition("://")[2]
        self.options: Mapping[str, str] = settings.get("cloud_options", {})
        if not self.device_name.strip():
            raise UsageError(f"the address must name one of the devices of {self.title}")
        for name in sorted(self.options.keys() - self.option_names):
            raise UsageError(
                f"'{name}' is not one of the cloud_options of {self.title}: {', '.join(self.option_names)}. "
                "Credentials belong in the vendor's own configuration"
            )

    @staticmethod
    def explain(error: Exception) -> str:
        """One line for an error of the client, or of the system."""
        if isinstance(error, OSError) and error.strerror:
            return error.strerror + (f": '{error.filename}'" if error.filename else "")
        return f"{type(error).__name__}: {' '.join(str(error).split())}"

    def facts(self) -> Result:
        """What the service says of the device, under the keys of a result's "device"."""
        raise NotImplementedError

    def profile(self, request: Request) -> Result:
        raise NotImplementedError

    def compile(self, request: Request) -> Result:
        raise UsageError(f"{self.title} only profiles; compile without this device")

    def invoke(self, request: Request) -> Result:
        raise UsageError(f"{self.title} only profiles; run the model on another device")

    def test(self, request: Request) -> Result:
        device = self.describe(self.title, "no model was run")
        self.watch.note("The credentials are valid and the device exists. Nothing was uploaded")
        return {"device": device, "supported": True, "models": []}

    def describe(self, runtime: str, provider: str, threads: int = 0) -> Result:
        unknown = dict.fromkeys(["architecture", "family", "processors", "memory_bytes"])
        return {
            "name": self.settings["name"],
            "service": self.title,
            **unknown,
            "accelerators": [],
            **self.facts(),
            "threads": threads or None,
            "runtime": runtime,
            "provider": provider,
        }

    def artifact(self, request: Request, *suffixes: str) -> Path:
        file = Path(request["artifact"])
        if file.suffix not in suffixes:
            raise UsageError(f"{self.title} needs a {' or '.join(suffixes)} file for this, not '{file}'")
        if not file.is_file():
            raise Error(f"there is no file '{file}'")
        if file.stat().st_size == 0:
            raise Error(f"'{file}' is empty")
        return file

    def timed_artifact(self, request: Request, *suffixes: str) -> Path:
        if request.get("shape"):
            raise UsageError(f"{self.title} times a model at its own shapes; give the shape to `compile`")
        return self.artifact(request, *suffixes)

    def profile_result(self, request: Request, provider: str, figures: Result) -> Result:
        runtime = RUNTIMES[Path(request["artifact"]).suffix]
        return {
            "format": "planish-profile",
            "version": 1,
            "artifact": request["artifact"],
            "device": self.describe(runtime, provider, request.get("threads", 0)),
            "method": request["method"],
            "shapes": None,
            **figures,
        }

    def no_such_device(self, offered: Iterable[tuple[str, str]]) -> Error:
        """`offered` has the name and the system's version of each device."""
        devices = set(offered)
        if versions := sorted((os for name, os in devices if name == self.device_name), key=version_key):
            return Error(
                f"{self.title} has it with os {', '.join(versions)}, not {self.options.get('os', '')}"
            )
        near = difflib.get_close_matches(self.device_name, {name for name, _ in devices}, 5, 0)
        hint = f"the nearest are: {', '.join(near)}" if near else "it lists none for this account"
        return Error(f"{self.title} has no device '{self.device_name}'; {hint}")
