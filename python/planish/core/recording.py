"""Records the runs of components. A store that cannot be written is a warning, and the work goes on."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from ..tracking import Client, Run, innermost_run
from .records import RunLog

_DEVICE_FACTS = ("name", "host", "processor", "runtime", "provider", "system")
_LONGEST_PARAM = 6000
_MOST_FILES_READ = 2000


@contextlib.contextmanager
def _forgiving() -> Iterator[None]:
    try:
        yield
    except (_core.Error, OSError) as error:
        logging.getLogger("planish").warning("this run is not recorded: %s", error)


def fingerprint(source: Any) -> str:
    """Of a file, a folder's files, an array, or arrays by name."""
    digest = hashlib.sha256()
    if isinstance(source, str | PathLike):
        root = Path(source)
        if not root.is_dir():
            with root.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        # A folder may hold all of ImageNet, so beyond a few thousand files some go by name and size alone.
        files = sorted(path for path in root.rglob("*") if path.is_file())
        for index, path in enumerate(files):
            digest.update(f"{path.relative_to(root)} {path.stat().st_size}".encode(errors="replace"))
            if index % (1 + len(files) // _MOST_FILES_READ) == 0:
                digest.update(fingerprint(path).encode())
    else:
        for array in source.values() if isinstance(source, Mapping) else [source]:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


class Recording:
    """One run, which gives its id to `log`."""

    def __init__(self, project: str, log: RunLog) -> None:
        self._log = log
        self._run: Run | None = None
        with _forgiving():
            outer = innermost_run()
            client = outer.client if outer else Client()
            if not outer:
                client.set_project(project)
            self._run = client.start_run(log.type, log.name, log.parent_id)
            log.id = self._run.id

    def add_graph(self, model: Any) -> None:
        if self._run:
            with _forgiving():
                self._run.client.tracker.log_graph(self._run.id, model)

    def end(self, sources: Mapping[str, Any], device: Mapping[str, Any], error: BaseException | None) -> None:
        if not self._run:
            return
        log, client = self._log, self._run.client
        with _forgiving():
            hashes = (
                {} if error else {f"{role}_hash": fingerprint(source) for role, source in sources.items()}
            )
            client.log_batch(
                params={name: value[:_LONGEST_PARAM] for name, value in log.params.items()} | hashes,
                metrics=[(metric.name, metric.value, metric.step) for metric in log.metrics],
                tags={f"device.{name}": device[name] for name in _DEVICE_FACTS if name in device},
                run_id=log.id,
            )
            for artifact in log.artifacts:
                client.log_artifact(artifact, run_id=log.id)
        with _forgiving():
            self._run.end(error)
