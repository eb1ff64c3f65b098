"""`FILE.pt2`: a program saved by `torch.export.save`."""

import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch.export.pt2_archive import constants
from torch.utils import _pytree as pytree

from .errors import MORE_THAN_TENSORS, Unsuitable
from .model import Form, Model, Tensors, noise, tensors_only


def load(name: str) -> Model:
    program = _read(Path(name))
    if program.example_inputs is None:
        raise Unsuitable("it was saved without its example inputs")
    if any(map(_is_training, program.graph.nodes)):
        raise Unsuitable(
            "it was captured in training mode; call the model's eval() before torch.export.export"
        )

    leaves = pytree.tree_leaves(program.example_inputs)
    specs = [spec for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    arguments = {spec.arg.name: leaf for spec, leaf in zip(specs, leaves, strict=True)}
    example = {name: leaf for name, leaf in arguments.items() if isinstance(leaf, torch.Tensor)}

    def call(module: Any, feed: Tensors) -> Tensors:
        # The interpreter hands each node's module path on to the exporter. It also passes over the saved
        # limits on sizes, so the batch may turn out to be free.
        with torch.fx.traceback.preserve_node_meta():
            results = torch.fx.Interpreter(module).run(
                *(arguments | feed).values(), enable_io_processing=False
            )
        return _name_outputs(module.graph.process_outputs(results))

    module = program.module(check_guards=False)
    free = _free_axes(program, example)
    forms = [
        Form([example], free, notes=["The batch size is as saved: the program does not work with another."])
    ]
    sizes = {tensor.shape[:1] for tensor in example.values()} - {()}
    batched = [
        name for name, tensor in example.items() if tensor.dim() and (len(sizes) == 1 or 0 in free[name])
    ]
    feeds = [example | {name: _rows(example[name], count) for name in batched} for count in (2, 3)]
    if batched and _works_by_rows(lambda feed: call(module, feed), feeds[0], batched):
        axes = {name: free[name] | ({0: "batch"} if name in batched else {}) for name in example}
        forms.insert(0, Form([*feeds, example], axes))
    return Model(module, call, forms, traceable=False)


def _read(path: Path) -> Any:
    with path.open("rb") as stream:
        if not zipfile.is_zipfile(stream):
            raise Unsuitable("it is cut short, or was not written by torch.export.save")
        entries = [PurePosixPath(entry) for entry in zipfile.ZipFile(stream).namelist()]
        if not any(entry.match("models/model.json") for entry in entries):
            raise Unsuitable("it holds no program; save one with torch.export.save of PyTorch 2.8 or later")
        # PyTorch loads these without going through torch.load.
        objects = (constants.CUSTOM_OBJ_FILENAME_PREFIX, constants.OPAQUE_OBJ_FILENAME_PREFIX)
        if any(
            constants.AOTINDUCTOR_DIR in str(entry) or entry.name.startswith(objects) for entry in entries
        ):
            raise Unsuitable(MORE_THAN_TENSORS)
        stream.seek(0)
        with tensors_only():
            return torch.export.load(stream)


def _is_training(node: Any) -> bool:
    if not hasattr(node.target, "_schema"):
        return False
    names = (argument.name for argument in node.target._schema.arguments)
    given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    drops = given.get("train") and given.get("p")
    return bool(drops or (given.get("training") and given.get("running_mean") is not None))


def _free_axes(program: Any, example: Tensors) -> dict[str, dict[int, str]]:
    symbols: dict[str, str] = {}
    return {
        node.name: {
            axis: symbols.setdefault(str(size), f"{node.name}_{axis}")
            for axis, size in enumerate(node.meta["val"].shape)
            if not isinstance(size, int)
        }
        for node in program.graph.nodes
        if node.name in example
    }


def _rows(example: torch.Tensor, count: int) -> torch.Tensor:
    if example.is_floating_point():
        return noise(count, *example.shape[1:]).to(example.dtype)
    # Only the example shows which integers are valid.
    return example[torch.arange(count) % len(example)]


def _works_by_rows(run: Callable[[Tensors], Tensors], pair: Tensors, batched: list[str]) -> bool:
    """Whether two samples give together what they give apart. A `view(1, -1)` runs on both, but wrongly."""
    try:
        with torch.no_grad():
            apart = [run(pair | {name: pair[name][row : row + 1] for name in batched}) for row in (0, 1)]
            joined = {name: torch.cat([apart[0][name], apart[1][name]]) for name in apart[0]}
            torch.testing.assert_close(run(pair), joined, rtol=1e-3, atol=1e-3, equal_nan=True)
    except (AssertionError, IndexError, RuntimeError, ValueError):
        return False
    return True


def _name_outputs(result: Any) -> Tensors:
    def spell(path: Any) -> str:
        keys = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", "")))) for key in path]
        return "_".join(keys if keys and not keys[0].isdigit() else ["output", *keys])

    leaves, _ = pytree.tree_flatten_with_path(result)
    return {spell(path): leaf for path, leaf in leaves if isinstance(leaf, torch.Tensor)}
