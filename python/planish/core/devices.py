"""Devices, and the settings of a runtime on one."""

import abc
import dataclasses
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._options import DeviceName, Path


@dataclass(frozen=True, kw_only=True)
class ProviderConfig(abc.ABC):  # noqa: B024 (it is for `register`)
    """Settings of a device, under the names that they have in its file. One that is None changes nothing."""

    launcher: Sequence[str] | None = None
    timeout: float | None = None

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class ONNXRuntimeConfig(ProviderConfig):
    library: Path | None = None
    provider: str | None = None
    provider_library: Path | None = None
    provider_options: Mapping[str, Any] | None = None
    session_options: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class TrtexecConfig(ProviderConfig):
    """Its paths are on the device."""

    trtexec_path: Path | None = None
    trtexec_cli_args: Sequence[str] | str | None = None
    """Given to every call of trtexec, in the place of any flag of the same name."""
    trtexec_timeout: float | None = None
    plugins: Sequence[Path] | None = None
    optimization_level: int | None = None
    cuda_graph: bool | None = None
    timing_caches: Path | None = None
    python: Path | None = None

    def settings(self) -> dict[str, Any]:
        keys = {"trtexec_path": "trtexec", "trtexec_cli_args": "trtexec_arguments"}
        settings = {keys.get(name, name): value for name, value in super().settings().items()}
        if isinstance(self.trtexec_cli_args, str):
            settings["trtexec_arguments"] = shlex.split(self.trtexec_cli_args)
        return settings


@dataclass(frozen=True, kw_only=True)
class LiteRTConfig(ProviderConfig):
    litert_library: Path | None = None
    adb: Path | None = None
    benchmark_model: Path | None = None
    """The program for Android, on this machine."""
    delegate: str | None = None
    """One of "gpu", "nnapi" and "none", or "" for XNNPACK on the CPU."""
    benchmark_arguments: Sequence[str] | str | None = None

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        if isinstance(self.benchmark_arguments, str):
            settings["benchmark_arguments"] = shlex.split(self.benchmark_arguments)
        return settings


@dataclass(frozen=True, kw_only=True)
class _CloudConfig(ProviderConfig):
    """It holds no credentials: those stay in the vendor's own configuration."""

    os: str | None = None
    """The version of the device's system; by default the newest."""
    project: str | None = None
    profile: str | None = None
    """The name of a profile in the vendor's configuration."""

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        names = "os", "project", "profile", "compile_options", "run_options"
        options = {name: settings.pop(name) for name in names if name in settings}
        return settings | ({"cloud_options": options} if options else {})


# The service has both runtimes, so the components of both take this config as one of theirs.
@LiteRTConfig.register
@ONNXRuntimeConfig.register
@dataclass(frozen=True, kw_only=True)
class QAIHubConfig(_CloudConfig):
    compile_options: str | None = None
    run_options: str | None = None
    """For profiling and inference, such as "--compute_unit npu"."""


@dataclass(frozen=True, kw_only=True)
class DeviceFarmConfig(_CloudConfig, LiteRTConfig):
    """Its `benchmark_model` may also be the benchmark app, as an .apk file."""


class Device:
    """A device at `address` or, without one, the saved device of that name with some settings changed."""

    def __init__(
        self, name: str, address: str = "", configs: Iterable[ProviderConfig] = (), **settings: Any
    ) -> None:
        self.name = name
        self.settings: dict[str, Any] = {
            "name": name,
            **({"address": address} if address else {}),
            **settings,
        }
        self.configs = list(configs)

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


def as_device(given: Device | DeviceName) -> Device:
    if isinstance(given, Mapping):
        return Device(**{"name": given.get("address", "local"), **given})
    if not isinstance(given, Device | str):
        raise TypeError(f"a device is a name, an address, a dict or a Device, not a {type(given).__name__}")
    return Device(given) if isinstance(given, str) else given
