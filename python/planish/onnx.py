"""The commands of `planish`, for ONNX files.

Keyword options have the names of the command line's, and each function returns what `--json` prints.
A failure raises `planish.Error`. Calls release the GIL, and Ctrl-C stops them.
"""

from typing import Any, TypeAlias, Unpack

from . import _core
from ._options import (
    CompileOptions,
    DeviceName,
    ImageOptions,
    Path,
    PlanOptions,
    QuantizeOptions,
    Score,
    Shapes,
    TargetOptions,
    data_options,
    job_options,
    known,
    metric_options,
    quantize_options,
    spell_call,
    spell_device,
    spell_shapes,
)

Result: TypeAlias = dict[str, Any]


def check(model: Path, **options: Unpack[TargetOptions]) -> Result:
    """List what the target cannot run, with remedies."""
    return _core.check(job_options(model, known(options, TargetOptions)))


def plan(model: Path, output: Path, **options: Unpack[PlanOptions]) -> Result:
    """Write what Planish would do, as a JSON file to edit."""
    return _core.plan(job_options(model, known(options, PlanOptions)), output)


def transform(model: Path, output: Path, **options: Unpack[PlanOptions]) -> Result:
    """Simplify and fuse, and fail if the result computes something else."""
    return _core.transform(job_options(model, known(options, PlanOptions)), output)


def quantize(model: Path, output: Path, *, calib: Path, **options: Unpack[QuantizeOptions]) -> Result:
    """Calibrate on the samples in `calib`, and write an INT8 model."""
    return _core.quantize(quantize_options(model, calib, known(options, QuantizeOptions)), output)


def compile(
    model: Path, output: Path, *, calib: Path | None = None, **options: Unpack[CompileOptions]
) -> Result:
    """Make the artifact that the target's runtime loads. Samples in `calib` show what would overflow FP16."""
    return _core.compile(quantize_options(model, calib or "", known(options, CompileOptions)), output)


def profile(
    artifact: Path,
    output: Path | None = None,
    *,
    device: DeviceName = "",
    threads: int = 0,
    method: str = "layerwise",
    shape: Shapes | None = None,
    seconds: float = 1.0,
    runs: int | None = None,
    burn_ins: int = 3,
    cold_starts: int = 1,
    trace: Path | None = None,
) -> Result:
    """Measure latency, in all and by layer. With `threads` 0, all processors work on each inference.

    `runs` takes the place of `seconds`. `output` gets the result as JSON, and `trace` a Chrome trace.
    """
    run = _core.RunOptions(artifact, spell_device(device), threads)
    counts = runs, burn_ins, cold_starts
    return _core.profile(
        _core.ProfileOptions(
            run, method, spell_shapes(shape or {}), seconds, *counts, output or "", trace or ""
        )
    )


def eval(
    artifact: Path,
    *,
    data: Path,
    reference: Path | None = None,
    classes: Path | None = None,
    metric: str | Score = "",
    layout: str = "",
    device: DeviceName = "",
    **options: Unpack[ImageOptions],
) -> Result:
    """Measure accuracy on labelled data, and agreement with `reference` if one is given."""
    samples = data_options(data, known(options, ImageOptions), classes)
    return _core.eval(
        _core.RunOptions(artifact, spell_device(device), 0),
        samples,
        reference or "",
        metric_options(metric, layout),
    )


def invoke(
    artifact: Path, output: Path, *, data: Path, device: DeviceName = "", **options: Unpack[ImageOptions]
) -> Result:
    """Run a model, and save its outputs as .npz or .npy, or into a folder."""
    samples = data_options(data, known(options, ImageOptions))
    return _core.invoke(_core.RunOptions(artifact, spell_device(device), 0), samples, output)


def deploy(
    model: Path,
    output: Path,
    *,
    calib: Path,
    eval: Path | None = None,
    classes: Path | None = None,
    max_drop: float = 1.0,
    metric: str | Score = "",
    layout: str = "",
    time_limit: float | None = None,
    threads: int = 0,
    max_builds: int | None = None,
    project: str = "",
    command: str = "",
    **options: Unpack[QuantizeOptions],
) -> Result:
    """Write the fastest build that loses at most `max_drop` points, with its plan and report, into `output`.

    `metric` is a metric's name, or a function `metric(outputs, sample)` that scores one feed in points.
    `command` is what the report gives for making the result again; by default, this call.
    """
    given: dict[str, Any] = {
        "calib": calib,
        "eval": eval,
        "classes": classes,
        "max_drop": max_drop,
        "metric": metric,
    }
    given |= {
        "layout": layout,
        "time_limit": time_limit,
        "threads": threads or None,
        "max_builds": max_builds,
        "project": project,
        **options,
    }
    command = command or spell_call("planish.deploy", [model, output], given)
    quantizing = quantize_options(model, calib, known(options, QuantizeOptions), classes)
    judging = metric_options(metric, layout)
    deploying = _core.DeployOptions(
        quantizing,
        eval or "",
        threads,
        judging,
        max_drop,
        time_limit,
        command,
        6 if max_builds is None else max_builds,
        project,
    )
    return _core.deploy(deploying, output)
