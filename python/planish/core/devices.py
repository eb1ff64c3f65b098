"""Devices, and the settings of a runtime on one."""

import dataclasses
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._options import DeviceName, Path


@dataclass(frozen=True, kw_only=True)
class ProviderConfig:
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
