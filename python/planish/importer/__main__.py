"""`planish import`, which the command runs as `python -m planish.importer`."""

import argparse
import json
import signal
import sys
from typing import Any

from .._streams import take_over
from . import ModelImportError, import_model


def _to_text(summary: dict[str, Any]) -> str:
    lines = [f"Wrote {summary['path']}"]
    for kind in ("input", "output"):
        for port in summary[f"{kind}s"]:
            shape = ", ".join("?" if dim is None else str(dim) for dim in port["shape"])
            lines.append(f"  {kind:<14}{port['name']}: {port['dtype']} [{shape}]")
    for title, key in (("preprocessing", "preprocess"), ("classes", "classes")):
        lines.append(f"  {title:<14}{'recorded' if summary[key] else 'not recorded'}")
    return "\n".join(lines + [f"Note: {note}" for note in summary["notes"]])


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="planish import",
        description="Export a PyTorch model to ONNX, with its preprocessing and classes.",
        epilog="Example: planish import timm:resnet18.a1_in1k -o resnet18.onnx",
    )
    parser.add_argument("source", metavar="SOURCE", help="timm:NAME, torchvision:NAME, hf:NAME or FILE.pt2")
    parser.add_argument("-o", "--output", metavar="MODEL.onnx", required=True, help="the file to write")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()

    out, err = take_over(1), take_over(2)
    received: list[int] = []

    # Unwinding removes the half-written file.
    def stop(number: int, frame: object) -> None:
        received.append(number)
        sys.exit(128 + number)

    def on_stage(stage: str) -> None:
        # An exception that is raised while a library is being imported can get lost there.
        if received:
            sys.exit(128 + received[0])
        if err.isatty():
            err.write(f"{stage}\n")

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    try:
        summary = import_model(arguments.source, arguments.output, on_stage=on_stage)
    except ModelImportError as error:
        print(f"planish: error: {error}", file=err)
        if arguments.json:
            print(json.dumps({"error": str(error)}), file=out)
        return 1
    print(json.dumps(summary, indent=2) if arguments.json else _to_text(summary), file=out)
    return 0


if __name__ == "__main__":
    sys.exit(main())
