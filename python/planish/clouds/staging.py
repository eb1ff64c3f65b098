"""Atomic outputs."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._core import Error, UsageError


@contextlib.contextmanager
def staged(output: Path, inputs: Iterable[Path]) -> Iterator[Path]:
    """Gives a path in a folder of its own. After success, that folder's files move to the output's."""
    # Through a link, the file that it points to is the one to replace.
    destination = output.resolve()
    if destination.exists() and not destination.is_file():
        raise Error(f"cannot write '{output}': it is not a regular file")
    if destination.exists() and any(map(destination.samefile, inputs)):
        raise UsageError(f"writing '{output}' would overwrite an input; choose another output")
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".planish-", dir=destination.parent) as folder:
        yield Path(folder, destination.name)
        # A model goes after its weights.
        for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == destination.name):
            with file.open("rb") as stream:
                os.fsync(stream.fileno())
            file.replace(destination.with_name(file.name))
