"""`init`: a baseline, or one of its experiments, from a module to a measurement on a device."""

import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .. import _core
from .._options import DeviceName, job_options, spell_device
from ..tracking import Client
from .calling import Inputs, name_arguments
from .config import ModulesToSkip, QuantConfig
from .exporting import export
from .modules import FusedModule
from .patterns import target_patterns
from .quantization import quantize
from .sources import as_module
from .transformation import apply_transformation_plan, get_transformation_plan

_PLAN = "plan.json"
_LAST_STORED = ".plan.stored"
_PLAN_VERSION = 1
_SETTINGS = ("method", "percentile", "recovery")
_RANGE = ("min", "opt", "max", "test")
_WEIGHTED = (nn.modules.conv._ConvNd, nn.Linear)


def _refuse_wrappers(model: Any) -> None:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        raise TypeError(f"give the model itself, and not a {type(model).__name__}: use its `.module`")


def _read_plan(file: Path) -> dict[str, Any]:
    try:
        plan: dict[str, Any] = json.loads(file.read_bytes())
        if plan["version"] > _PLAN_VERSION:
            raise ValueError("a later Planish wrote it")
        for key in plan.keys() - {"format", "version", "steps", "layers", *_SETTINGS}:
            raise ValueError(f"it cannot have '{key}'")
        for part, allowed in [("steps", (True, False)), ("layers", ("auto", "float"))]:
            for name, value in plan.setdefault(part, {}).items():
                if value not in allowed:
                    raise ValueError(f"'{name}' must be {' or '.join(map(json.dumps, allowed))}")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _core.Error(f"cannot use the plan '{file}': {error}") from None
    return plan


def _require_known(edited: Mapping[str, Any], usual: Any, known: Iterable[str], file: Path) -> set[str]:
    """The names whose value is not the usual one."""
    changed = {name for name, value in edited.items() if value != usual}
    for name in changed.difference(known):
        raise _core.Error(f"the plan '{file}' changes '{name}', which this model does not have")
    return changed


class Experiment:
    """What `init` returns. Its files are in `folder`, and its record is at `url` if that is on a hub."""

    def __init__(self, opened: dict[str, Any], device: DeviceName, target: str | None) -> None:
        self._opened, self._device, self._target = opened, device, target
        self._client = Client()
        self.run_id: str = opened["run"]
        self.baseline: str = opened["baseline"]
        self.url: str = opened["url"]
        self.folder = Path(opened["folder"]).absolute()
        self._is_baseline = opened["run"] == opened["baseline_run"]
        self._file = self.folder / f"{'_'.join(Path(opened['folder']).parts)}.onnx"
        self._inputs: dict[str, Any] | None = None
        self._shapes: dict[str, list[int]] = {}
        self._free_axes: dict[str, int] | None = None

    @property
    def target(self) -> str:
        self._target = self._target or _core.best_target(spell_device(self._device))
        return self._target

    def _require_baseline_inputs(self) -> None:
        own = json.dumps(self._shapes)
        if self._is_baseline:
            self._client.log_tag("inputs", own, run_id=self.run_id)
        elif (theirs := _core.show_run(self._opened["baseline_run"])["tags"].get("inputs", own)) != own:
            raise _core.UsageError(f"the baseline's inputs are {theirs}, and this experiment's {own}")

    def _fetch_plan(self) -> None:
        """Brings the stored plan here, unless the file has been edited since it was last stored."""
        file, mark = self.folder / _PLAN, self.folder / _LAST_STORED
        run = _core.show_run(self.run_id)
        if _PLAN not in [artifact["path"] for artifact in run["artifacts"]] and run["tags"].get(
            "planish.source"
        ):
            run = _core.show_run(run["tags"]["planish.source"])
        if _PLAN not in [artifact["path"] for artifact in run["artifacts"]]:
            return
        last = mark.read_bytes() if mark.exists() else None
        if not file.exists() or file.read_bytes() == last:
            _core.download_run(run["id"], _PLAN, self.folder)
            return
        with tempfile.TemporaryDirectory() as folder:
            _core.download_run(run["id"], _PLAN, folder)
            if Path(folder, _PLAN).read_bytes() not in (last, file.read_bytes()):
                theirs = shutil.copy(Path(folder, _PLAN), self.folder / "plan.replaced.json")
                logging.getLogger("planish").warning(
                    "the stored plan had changed too; it is kept as '%s'", theirs
                )

    def _stored_plan(self) -> dict[str, Any]:
        self._fetch_plan()
        file = self.folder / _PLAN
        usual = {name: getattr(QuantConfig(), name) for name in _SETTINGS}
        plan = {"format": "planish-experiment", "version": _PLAN_VERSION, **usual, "steps": {}, "layers": {}}
        return plan | (_read_plan(file) if file.exists() else {})

    def _store_plan(self, plan: dict[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as staging:
            Path(staging, _PLAN).write_text(json.dumps(plan, indent=2) + "\n")
            Path(staging, _PLAN).replace(self.folder / _PLAN)
        self._client.log_artifact(self.folder / _PLAN, run_id=self.run_id)
        shutil.copy(self.folder / _PLAN, self.folder / _LAST_STORED)

    def convert(
        self, model: nn.Module, *args: Any, forward_loop: Callable[[Any], object] | None = None, **kwargs: Any
    ) -> nn.Module:
        """Return the model, fused. For an experiment it is also quantized, by the plan in its folder.

        The arguments are example inputs. `forward_loop(module)` calibrates; without it, those examples do.
        """
        _refuse_wrappers(model)
        if not args and not kwargs:
            raise _core.UsageError("convert needs example inputs after the model")
        inputs = self._inputs = name_arguments(as_module(model), args) | kwargs if args else kwargs
        ports = Inputs(inputs, by_keyword=False)
        tensors = ports.tensors(*inputs.values())
        self._shapes = {
            port.name: list(tensor.shape) for port, tensor in zip(ports.ports, tensors, strict=True)
        }
        self._require_baseline_inputs()
        steps = get_transformation_plan(model, inputs, target_patterns(self.target))
        if self._is_baseline:
            return apply_transformation_plan(steps).model

        plan, file = self._stored_plan(), self.folder / _PLAN
        left_out = _require_known(plan["steps"], True, (match.id for match in steps.matches), file)
        for match in steps.matches:
            match.apply = match.id not in left_out
        fused = apply_transformation_plan(steps).model
        layers = {
            name: child
            for name, child in fused.named_children()
            if isinstance(child, (FusedModule, *_WEIGHTED))
            and any(isinstance(part, _WEIGHTED) for part in child.modules())
        }
        in_float = _require_known(plan["layers"], "auto", layers, file)
        plan["steps"] = {match.id: match.apply for match in steps.matches}
        plan["layers"] = {name: "float" if name in in_float else "auto" for name in layers}
        self._store_plan(plan)
        if len(in_float) == len(layers):
            return fused
        skipped = [layers[name] for name in in_float]
        config = QuantConfig(skip=ModulesToSkip(skipped, skipped), **{name: plan[name] for name in _SETTINGS})
        return quantize(fused, inputs, config, forward_loop)

    def export(self, model: nn.Module, dynamic_axis_options: Mapping[str, int] | None = None) -> Path:
        """Write the converted model as ONNX. Shapes are those of the examples, but for one axis an input."""
        _refuse_wrappers(model)
        if self._inputs is None:
            raise _core.Error("convert the model before you export it")
        axes = dict(dynamic_axis_options or {})
        if axes and self._is_baseline:
            logging.getLogger("planish").warning(
                "a baseline has fixed shapes, so dynamic_axis_options is ignored"
            )
            axes = {}
        for name, axis in axes.items():
            if name not in self._shapes or axis not in range(len(self._shapes[name])):
                raise _core.UsageError(
                    f"there is no axis {axis} of an input '{name}'; the inputs are {self._shapes}"
                )
        export(model, self._file, self._inputs, dynamic_axes={name: [axis] for name, axis in axes.items()})
        self._free_axes = axes
        return self._file

    def _ranges(self, options: Mapping[str, Mapping[str, int]], axes: Mapping[str, int]) -> dict[str, Any]:
        for name in options.keys() - axes.keys():
            raise _core.UsageError(f"'{name}' was not exported with a dynamic axis")
        if missing := axes.keys() - options.keys():
            raise _core.Error(f"dynamic_input_options needs the sizes of {', '.join(missing)}")
        for name, sizes in options.items():
            if set(sizes) != set(_RANGE) or not all(type(size) is int for size in sizes.values()):
                raise _core.UsageError(f"'{name}' needs whole numbers for just these: {', '.join(_RANGE)}")
            if not all(0 < sizes["min"] <= size <= sizes["max"] for size in sizes.values()):
                raise _core.UsageError(f"the sizes of '{name}' must be above 0, and from its min to its max")
        return {
            name: {
                role: [size if axis == axes[name] else fixed for axis, fixed in enumerate(self._shapes[name])]
                for role, size in sizes.items()
            }
            for name, sizes in options.items()
        }

    def benchmark(
        self,
        dynamic_input_options: Mapping[str, Mapping[str, int]] | None = None,
        download_engine: bool = True,
        *,
        send_weights: bool = True,
    ) -> dict[str, Any]:
        """Build and time what was exported, on the device, and put the engine into `folder`.

        `dynamic_input_options` has "min", "opt", "max" and "test" for each dynamic axis. Without
        `download_engine`, a queued job is not waited for. Without `send_weights`, random ones are timed.
        """
        if dynamic_input_options and self._is_baseline:
            raise _core.Error("a baseline has fixed shapes, so it takes no dynamic_input_options")
        if self._free_axes is None:
            raise _core.Error("export the model before you benchmark it")
        shapes = self._ranges(dynamic_input_options or {}, self._free_axes)
        job = job_options(self._file, {"device": self._device, "target": self.target, "shape": shapes})
        opened = json.dumps(self._opened | {"engine": str(self._file.with_suffix(".engine"))})
        result = _core.benchmark(job, opened, send_weights, download_engine)
        if "latency_ms" in result:
            device, weights = result["device"], ", timed on random weights" * result["random_weights"]
            where = device["processor"] if device["provider"] == "CPU" else device["provider"]
            median = result["latency_ms"]["median"]
            print(f"{self.folder.name}: {median:.4g} ms on {where} [{device['runtime']}]{weights}")
            theirs = _core.show_run(self._opened["baseline_run"])["tags"] if not self._is_baseline else {}
            if any(
                theirs.get(f"device.{fact}", device[fact]) != device[fact]
                for fact in ("processor", "provider")
            ):
                logging.getLogger("planish").warning("the baseline was timed on other hardware")
        if "engine" in result:
            print(f"Engine: {result['engine']}")
        print(f"Details: {self.url or f'planish runs show {self.run_id}'}")
        return result

    def log(self, **values: float | str | torch.Tensor) -> None:
        """Record numbers as metrics, and texts as tags. The hub plots `accuracy` against latency."""
        texts = {name: value for name, value in values.items() if isinstance(value, str)}
        numbers = {name: float(value) for name, value in values.items() if name not in texts}
        self._client.log_batch(metrics=numbers, tags=texts, run_id=self.run_id)


def init(
    project: str,
    baseline: str,
    experiment: str | None = None,
    duplicate_from: str | None = None,
    device: DeviceName = "",
    *,
    description: str = "",
    target: str | None = None,
) -> Experiment:
    """Make a new baseline or, with `experiment`, open one of its experiments, which is made if need be.

    A new experiment starts from the plan of `duplicate_from`. The target is TensorRT if the device has that.
    """
    names = _core.ExperimentOptions(project, baseline, experiment or "", duplicate_from or "", description)
    return Experiment(_core.open_experiment(names), device, target)
