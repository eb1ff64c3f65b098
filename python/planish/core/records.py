"""What a component's run leaves behind."""

import enum
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any


class RunType(enum.StrEnum):
    GRAPH = "GRAPH"
    COMPILE = "COMPILE"
    PROFILE = "PROFILE"
    INFERENCE = "INFERENCE"
    EVAL = "EVAL"
    CUSTOM = "CUSTOM"


@dataclass(frozen=True)
class LoggedMetric:
    name: str
    value: float
    step: int | None = None

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True)
class LoggedArtifact:
    """It can stand wherever a path can."""

    name: str
    file_path: Path

    def __fspath__(self) -> str:
        return str(self.file_path)


@dataclass(frozen=True)
class DeviceLog:
    name: str
    settings: dict[str, Any]
    """As they were for this run, with any overrides."""
    details: dict[str, Any] = field(default_factory=dict)
    """What the device said of its hardware and software, if it was asked."""


@dataclass
class RunLog:
    id: str
    name: str
    type: RunType
    parent_id: str | None
    """Of the run that made this one's input."""
    started_at: datetime
    ended_at: datetime | None = None
    status: str = "RUNNING"
    """Then "FINISHED" or "FAILED"."""
    params: dict[str, str] = field(default_factory=dict)
    metrics: list[LoggedMetric] = field(default_factory=list)
    artifacts: list[LoggedArtifact] = field(default_factory=list)


@dataclass(frozen=True)
class ComponentOutput:
    artifact_dir: Path | None
    devices: dict[str, DeviceLog]
    run_log: RunLog | None
