"""Deploy a pretrained ResNet-18 on the photographs that scikit-image ships.

Usage: demo.py FOLDER
"""

import random
import shlex
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

from PIL import Image, ImageOps

MODEL = "timm:resnet18.a1_in1k"
# No photograph is on both sides, so the report is on scenes that calibration never saw.
CALIBRATION = [
    "astronaut.png",
    "coffee.png",
    "rocket.jpg",
    "camera.png",
    "grass.png",
    "hubble_deep_field.jpg",
]
EVALUATION = [
    "chelsea.png",
    "motorcycle_left.png",
    "coins.png",
    "clock_motion.png",
    "brick.png",
    "gravel.png",
]
CROPS_EACH = 40


def write_crops(photographs: list[str], folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name in photographs:
        draw = random.Random(name)
        with (files("skimage") / "data" / name).open("rb") as file:
            photograph = Image.open(file).convert("RGB")
        for index in range(CROPS_EACH):
            side = round(min(photograph.size) * draw.uniform(0.5, 1))
            left, top = (draw.randint(0, extent - side) for extent in photograph.size)
            crop = photograph.crop((left, top, left + side, top + side))
            crop = ImageOps.mirror(crop) if index % 2 else crop
            crop.save(folder / f"{Path(name).stem}-{index:02}.jpg", quality=95)


def planish(*arguments: str | Path) -> None:
    command = ["planish", *map(str, arguments)]
    print(f"\n$ {shlex.join(command)}", flush=True)
    if status := subprocess.run(command, check=False).returncode:
        sys.exit(status)


def main(folder: Path) -> None:
    calibration, evaluation, model = folder / "calibration", folder / "evaluation", folder / "resnet18.onnx"
    write_crops(CALIBRATION, calibration)
    write_crops(EVALUATION, evaluation)
    print(
        f"The samples are seeded crops and flips of scikit-image's photographs, {CROPS_EACH} of each:\n"
        f"{len(CALIBRATION)} photographs to calibrate on, and {len(EVALUATION)} others to report on.\n"
        "They have no labels, so the table shows agreement with the float model in place of accuracy."
    )
    if not model.exists():
        planish("import", MODEL, "-o", model)
    planish("deploy", model, "--calib", calibration, "--eval", evaluation, "-o", folder / "out")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
