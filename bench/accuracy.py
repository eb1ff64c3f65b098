"""How near INT8 stays to float, with every convolution and weight matrix product quantized: Planish beside
onnxruntime.quantization and NNCF, each at the best of several settings, on the same calibration samples.
"""

import argparse
import math
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import Command, hardware, print_table, run
from quantize import JOB, write_samples

ACCURACY_JOB: Command = [sys.executable, Path(__file__).with_name("accuracy_jobs.py")]
MODELS = [
    "timm:resnet18.a1_in1k",
    "timm:resnet50.a1_in1k",
    "timm:mobilenetv3_large_100.ra_in1k",
    "timm:efficientnet_b0.ra_in1k",
    "timm:convnext_tiny.fb_in1k",
    "hf:google/vit-base-patch16-224",
]
SETTINGS = {
    "Planish": ["default"],
    "onnxruntime": ["minmax", "percentile", "dynamic"],
    "nncf": ["mixed", "transformer", "full-bias-correction"],
}
Score = dict[str, Any]


def compare(
    source: str, calibration: Path, validation: Path, left_out: list[str], work: Path
) -> dict[str, Score]:
    """The best score of each quantizer."""
    model, samples, build = Path(source), work / "samples.npy", work / "build.onnx"
    if model.suffix != ".onnx":
        model = work / "model.onnx"
        run(["planish", "import", source, "-o", model, "--json"])
    name = run([*JOB, "prepare", model, work / "passthrough.onnx", work / "prepared.onnx"]).printed["input"]
    write_samples(work / "passthrough.onnx", calibration, 128, samples)
    run(
        [
            "planish",
            "invoke",
            work / "passthrough.onnx",
            "--data",
            validation,
            "-o",
            work / "val.npy",
            "--json",
        ]
    )

    def outputs(artifact: Path, output: str) -> Path:
        run(["planish", "invoke", artifact, "--data", work / "val.npy", "-o", work / output, "--json"])
        return work / output

    reference = outputs(model, "float.npy")
    best: dict[str, Score] = {}
    for tool, settings in SETTINGS.items():
        for setting in (setting for setting in settings if setting not in left_out):
            if tool == "Planish":
                run(
                    [
                        "planish",
                        "quantize",
                        model,
                        "--calib",
                        samples,
                        "--device",
                        "local",
                        "-o",
                        build,
                        "--json",
                    ]
                )
            elif not run(
                [*ACCURACY_JOB, tool, work / "prepared.onnx", samples, name, setting, build]
            ).printed["fits"]:
                continue
            score = run(
                [*ACCURACY_JOB, "score", model, validation, reference, outputs(build, "int8.npy")]
            ).printed
            print(f"{source}, {tool}, {setting}: {score}", file=sys.stderr)
            if score["kl"] < best.get(tool, {"kl": math.inf})["kl"]:
                best[tool] = score | {"setting": setting}
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path, help="a folder of JPEG photographs")
    parser.add_argument("validation", type=Path, help="ImageNet photographs, in one folder for each synset")
    parser.add_argument(
        "--models", nargs="+", default=MODELS, help="sources for `planish import`, or its files"
    )
    parser.add_argument(
        "--without", nargs="+", default=[], metavar="SETTING", help="peers' settings to leave out"
    )
    arguments = parser.parse_args()

    rows, ratios = [], []
    for source in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            best = compare(
                source, arguments.calibration.resolve(), arguments.validation, arguments.without, Path(folder)
            )
        ratios.append(
            best["Planish"]["kl"] / min(score["kl"] for tool, score in best.items() if tool != "Planish")
        )
        for tool, score in best.items():
            drop = f"{score['drop']:+.2f} ± {score['margin']:.2f}"
            ratio = f"{ratios[-1]:.2f}" if tool == "Planish" else ""
            figures = [f"{score['kl']:.4f}", ratio, f"{score['agreement']:.1f}%", drop]
            rows.append([Path(source).name, f"{tool}, {score['setting']}", *figures])
    print(hardware())
    print_table(["Model", "Quantizer", "KL", "Over the better peer", "Agreement", "Top-1 drop"], rows)
    print(f"\nPlanish's KL over the better peer's, geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
