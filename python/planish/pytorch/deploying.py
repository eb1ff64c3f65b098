"""`deploy` for a module: exports it, and lays its data loaders out as the files that the core reads."""

import inspect
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from .. import _core, onnx
from .._options import spell_call
from ..core.samples import save_arrays
from .calling import Examples, Inputs, name_arguments, parameter_names
from .exporting import export
from .sources import as_module, device_of

# The core splits these into samples to calibrate on, to search with, and to confirm on.
_MOST_CALIBRATION_SAMPLES = 768


def _is_path(data: Any) -> bool:
    return isinstance(data, str | PathLike)


def _batches(data: Any, most: int | None) -> Iterator[Any]:
    """A loader may be sorted by class, so a part of one is drawn from all of it where that is possible."""
    if isinstance(data, Dataset):
        data = DataLoader(data)
    if (
        most
        and isinstance(data, DataLoader)
        and data.batch_size
        and not isinstance(data.dataset, IterableDataset)
    ):
        # A sampler may pick a part of the data set, as for a split.
        indices = sorted(set(data.sampler))
        order = torch.randperm(len(indices), generator=torch.Generator().manual_seed(0))[:most]
        drawn = [indices[position] for position in order.tolist()]
        data = DataLoader(
            data.dataset,
            data.batch_size,
            sampler=drawn,
            num_workers=data.num_workers,
            collate_fn=data.collate_fn,
        )
    return iter([data] if isinstance(data, torch.Tensor) else data)


def _split(module: nn.Module, batch: Any, count: int) -> tuple[Any, Any]:
    """The arguments of the call, and the labels or None."""
    if isinstance(batch, torch.Tensor):
        return (batch,), None
    if isinstance(batch, Mapping):
        labels = next((batch[key] for key in ("labels", "label") if key in batch), None)
        names = [
            name for name in parameter_names(module) if name in batch and name not in ("labels", "label")
        ]
        if not names:
            raise _core.UsageError(
                f"no key of the batch ({', '.join(batch)}) names a parameter of the model's forward"
            )
        return {name: batch[name] for name in names}, labels
    return tuple(batch[:count]), batch[count] if len(batch) > count else None


def _argument_count(module: nn.Module, example_inputs: Examples | None) -> int:
    if example_inputs is not None:
        return len(name_arguments(module, example_inputs))
    parameters = inspect.signature(module.forward).parameters
    return max(
        1, sum(parameters[name].default is inspect.Parameter.empty for name in parameter_names(module))
    )


def _write(
    folder: Path, module: nn.Module, batches: Iterable[Any], count: int, ports: list[Any], most: int | None
) -> Path:
    """One file for each sample, or for each whole batch if the model fixes the batch size."""
    folder.mkdir()
    written = 0
    for batch in batches:
        arguments, labels = _split(module, batch, count)
        named = name_arguments(module, arguments)
        tensors = Inputs(named, by_keyword=False).tensors(*named.values())
        arrays = {
            name: tensor.detach().cpu().numpy() for (name, _), tensor in zip(ports, tensors, strict=True)
        }
        batched = {name for name, shape in ports if shape[:1] == ["batch"]}
        rows = len(tensors[0])
        if not batched and list(tensors[0].shape[:1]) != ports[0][1][:1]:
            continue
        if (
            isinstance(labels, torch.Tensor)
            and labels.shape in [(rows,), (rows, 1)]
            and not labels.is_floating_point()
        ):
            arrays["labels"] = labels.flatten().cpu().numpy().astype(np.int64)
        for row in range(rows if batched else 1):
            own = {
                name: array[row : row + 1] if batched and name in {*batched, "labels"} else array
                for name, array in arrays.items()
            }
            save_arrays(folder / f"{written:08}.npz", own)
            written += 1
        if most and written * (1 if batched else rows) >= most:
            break
    if not written:
        raise _core.UsageError(f"`{folder.name}` gives no batch that the model takes")
    return folder


def deploy_module(
    model: Any,
    output: Any,
    example_inputs: Examples | None,
    calib: Any,
    evaluation: Any,
    options: dict[str, Any],
) -> dict[str, Any]:
    module = as_module(model)
    options = {
        "command": spell_call(
            "planish.deploy", [model, output], {"calib": calib, "eval": evaluation, **options}
        )
    } | options
    count = _argument_count(module, example_inputs)
    batches: Iterator[Any] = iter(())
    if not _is_path(calib):
        batches = _batches(calib, _MOST_CALIBRATION_SAMPLES)
        first = next(batches, None)
        if first is None:
            raise _core.UsageError("`calib` gives no batches")
        batches = itertools.chain([first], batches)
        if example_inputs is None:
            example_inputs = torch.utils._pytree.tree_map_only(
                torch.Tensor, lambda x: x.to(device_of(module)), _split(module, first, count)[0]
            )
    with tempfile.TemporaryDirectory(prefix="planish-") as temporary:
        folder = Path(temporary)
        file = export(module, folder / f"{type(module).__name__}.onnx", example_inputs)
        exported = _core.Model.load(file, 0)
        shapes = {name: shape for name, _, shape, _, _ in exported.values}
        ports = [(name, shapes[name]) for name in exported.inputs]
        if not _is_path(calib):
            calib = _write(folder / "calib", module, batches, count, ports, _MOST_CALIBRATION_SAMPLES)
        if evaluation is not None and not _is_path(evaluation):
            evaluation = _write(folder / "eval", module, _batches(evaluation, None), count, ports, None)
        return onnx.deploy(file, output, calib=calib, eval=evaluation, **options)
