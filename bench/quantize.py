"""Percentile quantization of ResNet-50 beside onnxruntime.quantization, and the speed of the results.

The peer's run at its default settings needs about 120 MB of memory for each sample.
"""

import argparse
import itertools
import random
import sys
import tempfile
from pathlib import Path

from measure import Command, hardware, in_turn, print_table, run, use_processors

MODEL = "timm:resnet50.a1_in1k"
JOB: Command = [sys.executable, Path(__file__).with_name("onnxruntime_jobs.py")]
FLOOR = "Only running the float model"


def write_samples(passthrough: Path, images: Path, count: int, output: Path) -> None:
    """Preprocess a seeded draw of the images, which repeat if there are too few."""
    paths = sorted(path for path in images.rglob("[!.]*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        sys.exit(f"'{images}' holds no JPEG files")
    random.Random(0).shuffle(paths)
    listing = output.with_suffix(".txt")
    listing.write_text("".join(f"{path}\n" for path in itertools.islice(itertools.cycle(paths), count)))
    run(["planish", "invoke", passthrough, "--data", listing, "-o", output, "--json"])


def benchmark(model: Path, images: Path, count: int, rounds: int, work: Path) -> None:
    passthrough, prepared = work / "passthrough.onnx", work / "prepared.onnx"
    few, many = work / "few.npy", work / "many.npy"
    facts = run([*JOB, "prepare", model, passthrough, prepared]).printed
    write_samples(passthrough, images, count, few)
    write_samples(passthrough, images, 10 * count, many)

    def planish(data: Path, samples: int, output: str) -> Command:
        settings: Command = [
            "--method",
            "percentile",
            "--recovery",
            "none",
            "--no-cache",
            "--samples",
            samples,
        ]
        return ["planish", "quantize", model, "--calib", data, *settings, "-o", work / output, "--json"]

    def peer(settings: str) -> Command:
        return [*JOB, "percentile", prepared, few, facts["input"], settings, work / f"{settings}.onnx"]

    runs = in_turn(
        {
            FLOOR: [*JOB, "floor", model, few, facts["input"]],
            "Planish": planish(few, count, "planish.onnx"),
            "Planish, from the JPEG files": planish(images, count, "other.onnx"),
            f"Planish, {10 * count:,} samples": planish(many, 10 * count, "other.onnx"),
            "onnxruntime.quantization, defaults": peer("default"),
            "onnxruntime.quantization, best settings": peer("best"),
        },
        rounds,
    )
    print(f"{hardware()}; ONNX Runtime {facts['version']}")
    print_table(
        [
            f"{model.stem}, {count} samples, median of {rounds}",
            "Seconds",
            "Over the floor",
            "Over Planish",
            "Peak MB",
        ],
        [
            [
                name,
                f"{own.seconds:.2f}",
                *(f"{own.seconds / runs[base].seconds:.2f}x" for base in (FLOOR, "Planish")),
                f"{own.peak_mb:,.0f}",
            ]
            for name, own in runs.items()
        ],
    )

    files = {
        "Float": model,
        "onnxruntime.quantization, defaults": work / "default.onnx",
        "onnxruntime.quantization, best settings": work / "best.onnx",
        "Planish": work / "planish.onnx",
    }
    repeats = 20 * rounds
    columns = [
        run([*JOB, "latency", few, facts["input"], threads, repeats, *files.values()]).printed["ms"]
        for threads in (1, 2)
    ]
    print_table(
        [f"Batch 1, median of {repeats}", "1 thread, ms", "Speed-up", "2 threads, ms", "Speed-up"],
        [
            [name, *(cell for ms in columns for cell in (f"{ms[row]:.2f}", f"{ms[0] / ms[row]:.2f}x"))]
            for row, name in enumerate(files)
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of JPEG photographs")
    parser.add_argument("--model", type=Path, help=f"a file from `planish import` (default: {MODEL})")
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    use_processors(2)
    with tempfile.TemporaryDirectory() as folder:
        model = arguments.model or Path(folder) / "resnet50.onnx"
        if not arguments.model:
            run(["planish", "import", MODEL, "-o", model, "--json"])
        benchmark(model, arguments.images.resolve(), arguments.samples, arguments.rounds, Path(folder))


if __name__ == "__main__":
    main()
