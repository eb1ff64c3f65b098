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
PHOTOGRAPHS = [
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "clock_motion.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "hubble_deep_field.jpg",
    "motorcycle_left.png",
    "rocket.jpg",
]
CROPS_EACH = 24


def write_crops(half: int, folder: Path) -> None:
    """Crop from the left (0) or the right (1) half of each photograph, so the two sets share no pixel."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name in PHOTOGRAPHS:
        draw = random.Random(name)
        with (files("skimage") / "data" / name).open("rb") as file:
            photograph = Image.open(file).convert("RGB")
        width = photograph.width // 2
        photograph = photograph.crop((half * width, 0, (half + 1) * width, photograph.height))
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
    write_crops(0, calibration)
    write_crops(1, evaluation)
    print(
        f"The samples are seeded crops and flips of scikit-image's photographs, {CROPS_EACH} of each:\n"
        "from their left halves to calibrate on, and from their right halves to report on.\n"
        "They have no labels, so the table shows agreement with the float model in place of accuracy."
    )
    if not model.exists():
        planish("import", MODEL, "-o", model)
    planish("deploy", model, "--calib", calibration, "--eval", evaluation, "-o", folder / "out")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
