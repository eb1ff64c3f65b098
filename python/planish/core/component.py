"""What all components do around their own work."""

import contextlib
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from .. import _core
from .._options import spell_device, spell_value
from .context import HubContext
from .devices import Device, ProviderConfig
from .recording import Recording
from .records import ComponentOutput, DeviceLog, LoggedArtifact, LoggedMetric, RunLog, RunType

Overrides = Iterable[ProviderConfig] | Mapping[Any, ProviderConfig] | ProviderConfig


@dataclass
class Step:
    """One run of a component, while it lasts."""

    options: dict[str, Any]
    device: dict[str, Any]
    """Its settings, which the functions of `planish.onnx` take as `device`."""
    folder: Path
    log: RunLog
    recording: Recording
    sources: dict[str, Any]
    """What the run read, by its role. The record gets a hash of each."""
    device_details: dict[str, Any] = field(default_factory=dict)

    def metric(self, name: str, value: float) -> LoggedMetric:
        self.log.metrics.append(LoggedMetric(name, value))
        return self.log.metrics[-1]

    def artifact(self, file: Path) -> LoggedArtifact:
        self.log.artifacts.append(LoggedArtifact(file.name, file))
        return self.log.artifacts[-1]

    def output(self) -> tuple[Path, dict[str, DeviceLog], RunLog]:
        """The fields that every ComponentOutput starts with."""
        name = self.device["name"]
        return self.folder, {name: DeviceLog(name, self.device, self.device_details)}, self.log


class Component:
    """A step of the work. The options of its constructor are the defaults of each `run`."""

    run_type: ClassVar[RunType] = RunType.CUSTOM
    config_type: ClassVar[type[ProviderConfig]] = ProviderConfig
    """Of a device's configs, only those of this type and plain ones apply."""
    error_type: ClassVar[type[_core.Error]] = _core.Error
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Its options, besides `device` and `provider_config_overrides`."""

    def __init__(self, *, name: str | None = None, **options: Any) -> None:
        self.name = name or type(self).__name__
        self.options = self._changed(
            {"device": None, "provider_config_overrides": (), **self.defaults}, options
        )

    def _changed(self, options: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        for name in changes.keys() - options.keys():
            raise TypeError(f"{type(self).__name__} has no option {name!r}, only: {', '.join(options)}")
        return options | dict(changes)

    def _device(self, device: Device, overrides: Overrides | None) -> dict[str, Any]:
        if isinstance(overrides, ProviderConfig):
            overrides = [overrides]
        settings = _core.find_device(spell_device(device.settings))
        for config in [
            *device.configs,
            *(overrides.values() if isinstance(overrides, Mapping) else overrides or ()),
        ]:
            if not isinstance(config, ProviderConfig):
                raise TypeError(
                    f"a config must be an object such as {self.config_type.__name__}, not {config!r}"
                )
            if isinstance(config, self.config_type) or type(config) is ProviderConfig:
                for name, value in config.settings().items():
                    settings[name] = settings.get(name, {}) | value if isinstance(value, dict) else value
        return _core.find_device(spell_device(settings))

    @contextlib.contextmanager
    def step(self, ctx: HubContext, source: object, changes: Mapping[str, Any]) -> Iterator[Step]:
        """Starts a run on `source`, which may be an earlier run's output, and records how it ends."""
        options = self._changed(self.options, changes)
        parent = source.run_log if isinstance(source, ComponentOutput) else None
        log = RunLog(
            uuid.uuid4().hex, self.name, self.run_type, parent.id if parent else None, datetime.now(UTC)
        )
        recording = Recording(ctx.project_name, log)
        folder = ctx.artifact_base_dir / f"{log.started_at:%Y%m%d-%H%M%S}-{log.type.lower()}-{log.id[:8]}"
        ctx.runs.append(log)
        sources = {"model": source} if isinstance(source, str | PathLike) else {}
        step = Step(options, {}, folder, log, recording, sources)
        failure = None
        try:
            step.device = self._device(
                ctx.device(options.pop("device") or self.options["device"]),
                options.pop("provider_config_overrides"),
            )
            log.params = {name: spell_value(value) for name, value in options.items() if value is not None}
            yield step
            log.status = "FINISHED"
        except BaseException as error:
            log.status, failure = "FAILED", error
            if type(error) is _core.Error and self.error_type is not _core.Error:
                raise self.error_type(str(error)) from None
            raise
        finally:
            log.ended_at = datetime.now(UTC)
            recording.end(step.sources, {"name": step.device.get("name", ""), **step.device_details}, failure)
