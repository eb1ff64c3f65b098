"""Model files, on their way to AI Hub and back.

The core reads them: the client pins a protobuf under which the `onnx` package may not load.
"""

import contextlib
import mmap
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import _core
from .._core import Error, UsageError
from .cloud import Request

# By ONNX's number, the types that the client takes.
_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
}
# The key under which a tensor names the file that holds it, as protobuf writes it.
_EXTERNAL_MARK = b"\x0a\x08location"


class Port(NamedTuple):
    name: str
    dtype: int
    dims: list[int]
    """0 where the size is free."""


def ports(file: Path) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs."""
    model = _core.Model.load(file, 0)
    values = {
        name: Port(name, dtype, [max(dim, 0) if isinstance(dim, int) else 0 for dim in dims or ()])
        for name, dtype, dims, _, _ in model.values
    }
    return [values[name] for name in model.inputs], [values[name] for name in model.outputs]


def _given_shapes(inputs: list[Port], text: str) -> dict[str, list[int]]:
    shapes = {}
    for entry in filter(None, text.split(";")):
        name, _, sizes = entry.rpartition("=")
        name = name or (inputs[0].name if len(inputs) == 1 else "")
        if name not in (names := [port.name for port in inputs]):
            raise UsageError(f"--shape '{entry}' needs the name of an input: {', '.join(names)}")
        shape, *others = set(sizes.split(":"))
        if others or not re.fullmatch(r"[1-9]\d*([x,][1-9]\d*)*", shape):
            raise UsageError(f"AI Hub compiles for one shape, such as {name}=1x3x224x224, not for '{entry}'")
        shapes[name] = [int(size) for size in re.split("[x,]", shape)]
    return shapes


def input_specs(inputs: list[Port], shapes: str) -> dict[str, tuple[tuple[int, ...], str]]:
    """The service needs every size. A free batch is 1 unless `shapes` says otherwise."""
    given = _given_shapes(inputs, shapes)
    specs = {}
    for name, dtype, dims in inputs:
        shape = given.get(name, [size or int(axis == 0) for axis, size in enumerate(dims)])
        if 0 in shape:
            raise UsageError(f"input '{name}' has free sizes; pass --shape {name}=DIMS")
        if len(shape) != len(dims) or any(
            dim not in (0, size) for dim, size in zip(dims, shape, strict=True)
        ):
            raise UsageError(f"input '{name}' has shape {[dim or '?' for dim in dims]}, unlike {shape}")
        if dtype not in _DTYPES:
            raise Error(
                f"input '{name}' has a type that AI Hub does not take; it takes {', '.join(_DTYPES.values())}"
            )
        specs[name] = tuple(shape), _DTYPES[dtype]
    return specs


def port_options(inputs: list[Port], outputs: list[Port], request: Request) -> dict[str, str]:
    """The compiler's options for the names, type and layout of the ports."""
    # Left alone, the service numbers the outputs.
    lists = {"--output_names": [port.name for port in outputs]}
    if request.get("io_layout") == "nhwc":
        for kind, group in (("input", inputs), ("output", outputs)):
            lists[f"--force_channel_last_{kind}"] = [port.name for port in group if len(port.dims) == 4]
    for name in (name for names in lists.values() for name in names if "," in name):
        raise Error(f"AI Hub takes names in lists with commas, so '{name}' needs another name")
    options = {flag: ",".join(names) for flag, names in lists.items() if names}
    return options | ({"--quantize_io": ""} if request.get("io_type") == "int8" else {})


def _has_weights_beside(file: Path) -> bool:
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(_EXTERNAL_MARK) >= 0


@contextlib.contextmanager
def uploadable(file: Path) -> Iterator[Path]:
    """The file as it is, unless its weights lie beside it: the client would leave those behind."""
    if file.suffix != ".onnx" or not _has_weights_beside(file):
        yield file
        return
    with tempfile.TemporaryDirectory(prefix="planish-") as temporary:
        folder = Path(temporary, file.name)
        folder.mkdir()
        _core.resave(file, folder / file.name)
        yield folder if len(list(folder.iterdir())) > 1 else folder / file.name


def unpack(download: Path, output: Path, suffix: str) -> None:
    """An ONNX model may come as an archive, with its weights in a file of their own."""
    if download.suffix == suffix:
        shutil.copyfile(download, output)
        return
    if download.suffix != ".zip" or suffix != ".onnx":
        raise Error(f"AI Hub returned '{download.name}', which is not a {suffix} model")
    with zipfile.ZipFile(download) as archive, tempfile.TemporaryDirectory(prefix="planish-") as folder:
        archive.extractall(folder)
        files = [file for file in Path(folder).rglob("*") if file.is_file()]
        models = [file for file in files if file.suffix != ".data"]
        if [file.suffix for file in models] != [suffix]:
            raise Error(
                f"AI Hub returned {sorted(file.name for file in files)}, not one model and its weights"
            )
        _core.resave(models[0], output)
