"""Atomic output: files are written and checked in a hidden folder beside their destination."""

import os
import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from .errors import ModelImportError, Unsuitable, explain


class Staging:
    """`model` and any files beside it move to the destination on commit(); otherwise they are removed."""

    def __init__(self, output: Path, source: Path) -> None:
        self._output = output
        with self.writing():
            # Through a link, the file that it points to is the one to replace.
            self._destination = output.resolve()
            if self._destination.exists():
                self._check_replaceable(source)
            self._destination.parent.mkdir(parents=True, exist_ok=True)
            self._folder = Path(tempfile.mkdtemp(prefix=".planish-", dir=self._destination.parent))
        self.model = self._folder / self._destination.name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def writing(self) -> AbstractContextManager[None]:
        return explain(f"cannot write '{self._output}'")

    def clear(self) -> None:
        for file in self._folder.iterdir():
            file.unlink()

    def commit(self) -> None:
        with self.writing():
            # The model goes last, so that it never refers to weights that are not there yet.
            files = sorted(self._folder.iterdir(), key=lambda file: file == self.model)
            for file in files:
                with file.open("rb") as stream:
                    os.fsync(stream.fileno())
            if self._destination.exists():
                shutil.copymode(self._destination, self.model)
            for file in files:
                file.replace(self._destination.with_name(file.name))

    def _check_replaceable(self, source: Path) -> None:
        if not self._destination.is_file():
            raise Unsuitable("it is not a regular file")
        inputs = (
            [file for file in source.iterdir() if file.suffix != ".onnx"] if source.is_dir() else [source]
        )
        for file in inputs:
            if file.exists() and file.samefile(self._destination):
                raise ModelImportError(
                    f"writing '{self._output}' would overwrite the input '{file}': choose another output"
                )
