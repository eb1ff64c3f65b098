"""Records runs on the server of `planish login`, or else in this machine's store."""

import contextvars
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Any, Self
from urllib.parse import quote

from . import _core, _options

__all__ = ["ApiConfig", "Client", "Project", "Run"]

_KNOWN_TYPES = {"graph", "compile", "profile", "inference", "eval", "custom"}
_LONGEST_ERROR = 2000

Pairs = Mapping[str, Any] | Iterable[tuple[str, Any]]
Metrics = Mapping[str, float] | Iterable[tuple[str, float] | tuple[str, float, int | None]]

# Of each thread, the innermost last.
_open_runs: contextvars.ContextVar[tuple["Run", ...]] = contextvars.ContextVar("open_runs", default=())


def innermost_run() -> "Run | None":
    """The run whose `with` block this thread is in."""
    return next(reversed(_open_runs.get()), None)


def _texts(pairs: Pairs) -> list[tuple[str, str]]:
    items = pairs.items() if isinstance(pairs, Mapping) else pairs
    # A file's name need not be valid Unicode.
    return [(key, str(value).encode(errors="replace").decode()) for key, value in items]


@dataclass(frozen=True)
class ApiConfig:
    base_url: str
    """Ends in a slash. Empty for this machine's store."""


@dataclass(frozen=True)
class Project:
    id: str
    name: str


@dataclass(frozen=True, eq=False)
class Run:
    """As a context manager, it ends with its block: as failed if that raises."""

    id: str
    name: str
    type: str
    project: Project
    client: "Client" = field(repr=False)

    def end(self, error: BaseException | None = None) -> None:
        if isinstance(error, SystemExit) and not error.code:
            error = None
        if isinstance(error, Exception):
            self.client.log_tag(
                "planish.error", f"{type(error).__name__}: {error}"[:_LONGEST_ERROR], run_id=self.id
            )
        status = (
            "FINISHED" if error is None else "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        )
        self.client.tracker.end(self.id, status)
        self.client.open_runs[:] = [run for run in self.client.open_runs if run is not self]

    def __enter__(self) -> Self:
        _open_runs.set((*_open_runs.get(), self))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        _open_runs.set(tuple(run for run in _open_runs.get() if run is not self))
        self.end(error)


class Client:
    """Each `log_` call goes to `run_id`, or else to the innermost open run, and is stored when it returns.

    `url` and `api_key` take the place of the login.
    """

    def __init__(self, url: str = "", api_key: str = "") -> None:
        self.tracker = _core.Tracker(url.rstrip("/"), api_key)
        self.api_config = ApiConfig(self.tracker.url.rstrip("/") + "/" if self.tracker.url else "")
        self.project: Project | None = None
        self.open_runs: list[Run] = []

    def set_project(self, name: str) -> Project:
        """Choose the project of the runs to come, and make it if there is none of that name."""
        # The hub's pages also find a project by its name, which is all there is while it is out of reach.
        self.project = Project(self.tracker.project_id(name) or quote(name, safe=""), name)
        return self.project

    def start_run(
        self, type: str = "custom", name: str | None = None, parent_run_id: str | None = None
    ) -> Run:
        """`type` is graph, compile, profile, inference or eval, in any case, or a label of your own.

        Without `parent_run_id`, a run that starts in the block of another is its child.
        """
        project = self.project or self.set_project("Default")
        kind = type.lower() if type.lower() in _KNOWN_TYPES else str(type)
        outer = innermost_run()
        parent = parent_run_id or (outer.id if outer and outer.project == project else "")
        run = Run(
            self.tracker.start(project.name, kind, name or kind, parent, []),
            name or kind,
            kind,
            project,
            self,
        )
        self.open_runs.append(run)
        return run

    def _run(self, run_id: str | None) -> str:
        own = [*self.open_runs, *(run for run in _open_runs.get() if run.client is self)]
        if not run_id and not own:
            raise _core.UsageError(
                "no run is open: log inside `with client.start_run(...)`, or give a run_id"
            )
        return run_id or own[-1].id

    def log_batch(
        self, *, params: Pairs = (), metrics: Metrics = (), tags: Pairs = (), run_id: str | None = None
    ) -> None:
        """A metric is a name and a value, and perhaps a step. A param cannot change its value; a tag can."""
        entries: Iterable[tuple[Any, ...]] = metrics.items() if isinstance(metrics, Mapping) else metrics
        points = [(name, float(value), int(step[0] or 0) if step else 0) for name, value, *step in entries]
        self.tracker.log(self._run(run_id), _texts(params), points, _texts(tags))

    def log_param(self, name: str, value: Any, *, run_id: str | None = None) -> None:
        self.log_batch(params=[(name, value)], run_id=run_id)

    def log_metric(
        self, name: str, value: float, step: int | None = None, *, run_id: str | None = None
    ) -> None:
        self.log_batch(metrics=[(name, value, step)], run_id=run_id)

    def log_tag(self, name: str, value: Any, *, run_id: str | None = None) -> None:
        self.log_batch(tags=[(name, value)], run_id=run_id)

    def log_artifact(
        self, file_path: _options.Path, name: str | None = None, *, run_id: str | None = None
    ) -> None:
        """Store a file or a folder under its own name; with `name`, inside a folder that is called so."""
        source = Path(file_path)
        files = sorted(file for file in source.rglob("*") if file.is_file()) if source.is_dir() else [source]
        for file in files:
            path = Path(
                name or "",
                source.resolve().name if source.is_dir() else source.name,
                file.relative_to(source),
            )
            self.tracker.log_artifact(self._run(run_id), file, path.as_posix())

    def flush(self) -> int:
        """Send the records that wait for the server, and return how many still do."""
        return self.tracker.flush()
