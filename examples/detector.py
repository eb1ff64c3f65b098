"""Trains a small YOLO-style detector on generated shapes, and deploys it within one point of mAP50-95.

    python examples/detector.py OUT

OUT gets the images with their YOLO labels, detector.onnx, and the deployed build.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnx
import planish
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert, complete_box_iou_loss

CLASSES = ("rectangle", "ellipse", "triangle")
STRIDES = (8, 16)
SIZE = 192
# The network is convolutional, so it can learn from smaller pictures than it is deployed on.
TRAINING_SIZE = 64

Objects = NDArray[np.float32]
"""A row for each: class, left, top, right, bottom."""


def draw_scene(
    random: np.random.Generator, width: int, height: int, tries: int
) -> tuple[Image.Image, Objects]:
    blotches = random.integers(0, 130, (height // 32 + 1, width // 32 + 1, 3), dtype=np.uint8)
    image = Image.fromarray(blotches).resize((width, height), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    objects: list[tuple[int, int, int, int, int]] = []
    for _ in range(tries):
        w, h = (int(side) for side in random.uniform(16, 38) * random.uniform(0.8, 1.25, 2))
        x, y = int(random.integers(width - w)), int(random.integers(height - h))
        if any(
            x < right and left < x + w and y < bottom and top < y + h
            for _, left, top, right, bottom in objects
        ):
            continue
        kind = int(random.integers(len(CLASSES)))
        colour = tuple(random.integers(130, 256, 3).tolist())
        if CLASSES[kind] == "triangle":
            pen.polygon([(x, y + h - 1), (x + w - 1, y + h - 1), (x + w // 2, y)], colour)
        else:
            getattr(pen, CLASSES[kind])((x, y, x + w - 1, y + h - 1), colour)
        objects.append((kind, x, y, x + w, y + h))
    return image, np.array(objects, dtype=np.float32)


def write_split(folder: Path, split: str, count: int, random: np.random.Generator) -> Path:
    images, labels = folder / "images" / split, folder / "labels" / split
    images.mkdir(parents=True, exist_ok=True)
    labels.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        width, height = random.permutation([SIZE, int(random.integers(SIZE * 2 // 3, SIZE))]).tolist()
        image, objects = draw_scene(random, width, height, 8)
        image.save(images / f"{index:04}.png")
        boxes = box_convert(torch.from_numpy(objects[:, 1:]), "xyxy", "cxcywh").numpy() / (
            [width, height] * 2
        )
        np.savetxt(
            labels / f"{index:04}.txt", np.column_stack([objects[:, 0], boxes]), fmt="%d" + " %.6f" * 4
        )
    return images


def block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(block(3, 16, 3, 2), block(16, 32, 3, 2), block(32, 64, 3, 2), block(64, 64))
        self.coarse = nn.Sequential(block(64, 128, 3, 2), block(128, 128))
        self.merge = block(64 + 128, 64, 1)
        self.heads = nn.ModuleList(
            nn.Sequential(block(width, 64), nn.Conv2d(64, 4 + len(CLASSES), 1)) for width in (64, 128)
        )

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return corners [N, 4, A], class logits [N, C, A] and each cell's x, y and stride [3, A]."""
        fine = self.fine(images)
        coarse = self.coarse(fine)
        fine = self.merge(torch.cat([fine, functional.interpolate(coarse, scale_factor=2)], 1))
        raw = torch.cat([head(x).flatten(2) for head, x in zip(self.heads, (fine, coarse), strict=True)], 2)
        size = images.shape[-1]
        cells = torch.tensor(
            [(x + s / 2, y + s / 2, s) for s in STRIDES for y in range(0, size, s) for x in range(0, size, s)]
        ).T.contiguous()
        reach = raw[:, :4].sigmoid() * (4 * cells[2])
        return torch.cat([cells[:2] - reach[:, :2], cells[:2] + reach[:, 2:]], 1), raw[:, 4:] - 3, cells

    def forward(self, images: Tensor) -> Tensor:
        """Return [N, 4 + C, A] as YOLOv8 does: centres and sizes in pixels, then scores."""
        corners, logits, _ = self.predict(images)
        low, high = corners[:, :2], corners[:, 2:]
        return torch.cat([(low + high) / 2, high - low, logits.sigmoid()], 1)


def detection_loss(model: Detector, scenes: list[tuple[Image.Image, Objects]]) -> Tensor:
    images = torch.from_numpy(np.stack([np.asarray(image) for image, _ in scenes])).permute(0, 3, 1, 2) / 255
    corners, logits, cells = model.predict(images)
    objects = torch.from_numpy(np.concatenate([objects for _, objects in scenes]))
    scene_of = torch.tensor([index for index, (_, found) in enumerate(scenes) for _ in found])
    # An object belongs to the cells near its centre, on the scale that suits its size.
    boxes = box_convert(objects[:, 1:], "xyxy", "cxcywh")
    stride = torch.where(boxes[:, 2:].amax(1, keepdim=True) < 36, *STRIDES)
    near = (boxes[:, :2, None] - cells[:2]).abs().amax(1) <= 8
    owner, cell = (near & (cells[2] == stride)).nonzero().T
    box_loss = complete_box_iou_loss(corners[scene_of[owner], :, cell], objects[owner, 1:])
    wanted = torch.zeros_like(logits)
    wanted[scene_of[owner], objects[owner, 0].long(), cell] = (1 - box_loss.detach()).clamp(0.3, 1)
    class_loss = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
    loss: Tensor = (5 * box_loss.sum() + class_loss) / len(owner)
    return loss


def train(steps: int, random: np.random.Generator) -> Detector:
    torch.manual_seed(0)
    model = Detector()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        # Some larger scenes teach it not to count on a border nearby.
        size, count = (2 * TRAINING_SIZE, 4) if step % 2 else (TRAINING_SIZE, 16)
        loss = detection_loss(model, [draw_scene(random, size, size, 96 // count) for _ in range(count)])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            print(f"Step {step} of {steps}: loss {loss.item():.2f}", flush=True)
    return model.eval()


def export(model: Detector, path: Path) -> None:
    example = (torch.zeros(1, 3, SIZE, SIZE),)
    program = torch.onnx.export(
        model, example, input_names=["images"], output_names=["detections"], verbose=False
    )
    assert program is not None
    proto = program.model_proto
    records = {
        "planish.preprocess": {"version": 1, "fit": "letterbox", "mean": [0], "std": [1]},
        "planish.classes": {"version": 1, "names": CLASSES},
    }
    onnx.helper.set_model_props(proto, {key: json.dumps(record) for key, record in records.items()})
    onnx.save(proto, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=1000, help="of training")
    arguments = parser.parse_args()
    folder: Path = arguments.folder
    random = np.random.default_rng(0)
    calibration = write_split(folder, "train", 300, random)
    validation = write_split(folder, "val", 400, random)
    export(train(arguments.steps, random), folder / "detector.onnx")

    report = planish.deploy(folder / "detector.onnx", folder / "deployed", calib=calibration, eval=validation)
    evaluation = report["evaluation"]
    drop = evaluation["drop"]
    print(f"mAP50-95: {evaluation['reference']['map']:.2f} in float, {evaluation['map']:.2f} deployed")
    print(f"Drop: {drop['points']:.2f} points (95% interval {drop['low']:.2f} to {drop['high']:.2f})")
    print(f"Speed-up: {report['speedup']:.2f}x")


if __name__ == "__main__":
    main()
