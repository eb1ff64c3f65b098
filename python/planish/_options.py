"""The keyword options of `planish.onnx`, and their translation for the core."""

import enum
import json
import os
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple, TypeAlias, TypedDict

from . import _core

Path: TypeAlias = str | PathLike[str]
Shapes: TypeAlias = Mapping[str, Sequence[int] | Mapping[str, Sequence[int]] | str] | Sequence[int]
"""By input name: a shape; shapes under "min", "opt", "max" and optionally "test"; or the command line's text.

For a model with one input, a shape will do.
"""
DeviceName: TypeAlias = str | Mapping[str, Any]
"""The name or address of a device, or its settings. Those without an address change a saved device."""


class Sample(NamedTuple):
    """One feed of the data, as a metric function sees it."""

    name: str
    inputs: list[Any]
    """A read-only NumPy array for each of the model's inputs."""
    labels: list[int]
    """The class of each sample in the feed; empty if the data has no labels."""


Score: TypeAlias = Callable[[list[Any], Sample], float]
"""Scores a model's outputs for one feed, in points; more is better."""


class TargetOptions(TypedDict, total=False):
    target: str
    target_version: str
    device: DeviceName
    processor: str
    floats: str
    io_type: str
    io_layout: str
    shape: Shapes


class PlanOptions(TargetOptions, total=False):
    plan: Path
    skip: Sequence[str]
    precision: str
    method: str
    percentile: float
    activations: str
    weights: str
    granularity: str
    dynamic: str
    recovery: str
    samples: int
    seed: int


class ImageOptions(TypedDict, total=False):
    preprocess: str
    resize: int
    crop: int | Sequence[int]
    interpolation: str
    mean: float | Sequence[float]
    std: float | Sequence[float]
    fit: str
    pad: int
    bgr: bool
    pixel_range: int


class CompileOptions(TargetOptions, ImageOptions, total=False):
    pass


class QuantizeOptions(PlanOptions, ImageOptions, total=False):
    cache: bool


def _as_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | int | float) else list(value)


def _spell_shape(name: str, shape: Any) -> str:
    if not isinstance(shape, Mapping):
        return shape if isinstance(shape, str) else "x".join(map(str, shape))
    roles = ["min", "opt", "max", "test"][: max(3, len(shape))]
    if set(shape) != set(roles):
        raise _core.UsageError(
            f"the shapes of '{name}' must be 'min', 'opt', 'max' and optionally 'test', not {list(shape)}"
        )
    return ":".join(_spell_shape(name, shape[role]) for role in roles)


def spell_shapes(shapes: Shapes) -> str:
    if not isinstance(shapes, Mapping):
        return _spell_shape("", shapes)
    return ";".join(f"{name}={_spell_shape(name, shape)}" for name, shape in shapes.items())


def spell_device(device: DeviceName) -> str:
    return device if isinstance(device, str) else json.dumps(dict(device), default=os.fspath)


def spell_value(value: Any) -> str:
    """Return a value as it would be typed if that is short, and else its name or type."""
    if isinstance(value, PathLike):
        return repr(value.__fspath__())
    if isinstance(value, enum.Enum):
        return repr(value.value)
    is_plain = isinstance(value, int | float | tuple | list | dict) and len(repr(value)) < 200
    return (
        repr(value)
        if is_plain or isinstance(value, str)
        else str(getattr(value, "__name__", type(value).__name__))
    )


def spell_call(function: str, positional: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    """Return the call as it would be typed, without the options that are not set."""
    named = [
        f"{name}={spell_value(value)}"
        for name, value in keywords.items()
        if value is not None and spell_value(value) != "''"
    ]
    return f"{function}({', '.join([*map(spell_value, positional), *named])})"


def known(options: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    """Return the options that are set, and refuse any that the TypedDict `kind` does not have."""
    for name in options:
        if name not in kind.__annotations__:
            raise TypeError(f"unexpected option {name!r}; the options are: {', '.join(kind.__annotations__)}")
    return {name: value for name, value in options.items() if value is not None}


def job_options(model: Path, options: Mapping[str, Any]) -> _core.JobOptions:
    rest = {name: value for name, value in options.items() if name in PlanOptions.__annotations__}
    target, device, plan = (rest.pop(name, "") for name in ("target", "device", "plan"))
    skip = _as_list(rest.pop("skip", ()))
    settings = {name: spell_shapes(value) if name == "shape" else str(value) for name, value in rest.items()}
    return _core.JobOptions(model, target, spell_device(device), plan, settings, skip)


def data_options(source: Path, options: Mapping[str, Any], classes: Path | None = None) -> _core.DataOptions:
    preprocess = _core.PreprocessOptions()
    preprocess.preset = options.get("preprocess", "")
    preprocess.resize = options.get("resize")
    preprocess.interpolation = options.get("interpolation", "")
    preprocess.crop = _as_list(options.get("crop", ()))
    preprocess.mean = _as_list(options.get("mean", ()))
    preprocess.std = _as_list(options.get("std", ()))
    preprocess.fit = options.get("fit", "")
    preprocess.pad = options.get("pad")
    preprocess.bgr = options.get("bgr")
    preprocess.pixel_range = options.get("pixel_range")
    return _core.DataOptions(source, preprocess, classes or "")


def metric_options(metric: str | Score, layout: str) -> _core.MetricOptions:
    options = _core.MetricOptions()
    options.layout = layout
    if isinstance(metric, str):
        options.name = metric
    else:
        options.set_score(lambda outputs, *sample: float(metric(outputs, Sample(*sample))))
    return options


def quantize_options(
    model: Path, calib: Path, options: Mapping[str, Any], classes: Path | None = None
) -> _core.QuantizeOptions:
    data = data_options(calib, options, classes)
    return _core.QuantizeOptions(job_options(model, options), data, options.get("cache", True))
