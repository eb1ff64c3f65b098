"""ResNet-50 through Planish's PyTorch front end, beside torchao's PT2E with its default x86 quantizer:
the time to capture, calibrate and quantize, and the time of one step of quantization-aware training.
"""

import argparse
import sys
from pathlib import Path

from measure import hardware, in_turn, print_table, use_processors

JOB = [sys.executable, str(Path(__file__).with_name("pytorch_jobs.py"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--processors", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=["calibrate", "step"])
    arguments = parser.parse_args()
    use_processors(arguments.processors)

    print(hardware())
    for job, title, tools in [
        ("calibrate", "Quantizing on 32 batches of 8", ["planish", "planish-onnxruntime", "pt2e"]),
        ("step", "A training step on a batch of 8", ["float", "planish", "planish-onnxruntime", "pt2e"]),
    ]:
        if arguments.only not in (None, job):
            continue
        runs = in_turn({tool: [*JOB, job, tool, arguments.device] for tool in tools}, arguments.rounds)
        rows = [
            [tool, f"{run.seconds:.3f}", f"{runs['pt2e'].seconds / run.seconds:.2f}x", f"{run.peak_mb:.0f}"]
            for tool, run in runs.items()
        ]
        print_table([title, "Seconds", "Speed over PT2E", "Peak MB"], rows)


if __name__ == "__main__":
    main()
