"""The commands of `planish`, for ONNX files.

Keyword options have the names of the command line's, and each function returns what `--json` prints.
A failure raises `planish.Error`. Calls release the GIL, and Ctrl-C stops them.
"""

from typing import Any, TypeAlias, Unpack

from . import _core
from ._options import (
    ImageOptions,
    Path,
    PlanOptions,
    QuantizeOptions,
    Shapes,
    TargetOptions,
    data_options,
    job_options,
    known,
    metric_options,
    quantize_options,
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


def compile(model: Path, output: Path, **options: Unpack[TargetOptions]) -> Result:
    """Make the artifact that the target's runtime loads."""
    return _core.compile(job_options(model, known(options, TargetOptions)), output)


def profile(
    artifact: Path,
    *,
    device: str = "",
    threads: int = 0,
    method: str = "layerwise",
    shape: Shapes | None = None,
    seconds: float = 1.0,
) -> Result:
    """Measure latency, in all and by layer. With `threads` 0, all processors work on each inference."""
    run = _core.RunOptions(artifact, device, threads)
    return _core.profile(_core.ProfileOptions(run, method, spell_shapes(shape or {}), seconds))


def eval(
    artifact: Path,
    *,
    data: Path,
    reference: Path | None = None,
    classes: Path | None = None,
    metric: str = "",
    layout: str = "",
    device: str = "",
    **options: Unpack[ImageOptions],
) -> Result:
    """Measure accuracy on labelled data, and agreement with `reference` if one is given."""
    samples = data_options(data, known(options, ImageOptions), classes)
    return _core.eval(
        _core.RunOptions(artifact, device, 0), samples, reference or "", metric_options(metric, layout)
    )


def invoke(
    artifact: Path, output: Path, *, data: Path, device: str = "", **options: Unpack[ImageOptions]
) -> Result:
    """Run a model, and save its outputs as .npz or .npy, or into a folder."""
    samples = data_options(data, known(options, ImageOptions))
    return _core.invoke(_core.RunOptions(artifact, device, 0), samples, output)


def deploy(
    model: Path,
    output: Path,
    *,
    calib: Path,
    eval: Path | None = None,
    classes: Path | None = None,
    threads: int = 0,
    **options: Unpack[QuantizeOptions],
) -> Result:
    """Quantize and measure, and write the model with its plan and report into the folder `output`."""
    quantizing = quantize_options(model, calib, known(options, QuantizeOptions), classes)
    return _core.deploy(_core.DeployOptions(quantizing, eval or "", threads), output)
