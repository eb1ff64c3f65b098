"""Reads a Transformers image processor's settings, and checks them against what it really does.

Many processors have steps of their own (padding, swapped channels) that their settings do not show.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .model import Form, Record, any_size_form, image_form, preprocess_record

Pixels = NDArray[np.floating[Any]]


def image_forms(processor: Any) -> list[Form]:
    random = np.random.default_rng(0)
    pictures = [
        Image.fromarray(random.integers(256, size=(height, width, 3), dtype=np.uint8))
        for height, width in ((150, 200), (250, 170))
    ]
    results = [
        processor(images=picture, return_tensors="pt")["pixel_values"][0].numpy() for picture in pictures
    ]
    record = _read_settings(processor)
    if record and not all(_agrees(record, *pair) for pair in zip(pictures, results, strict=True)):
        record = None

    shape = results[0].shape
    if results[1].shape == shape:
        return [image_form("pixel_values", shape, record)]
    fixed = image_form("pixel_values", shape, None)
    fixed.notes.insert(0, "Height and width are fixed: the model does not export with free ones.")
    return [any_size_form("pixel_values", shape, record), fixed]


def _read_settings(processor: Any) -> Record | None:
    def setting(name: str, switch: str | None = None) -> Any:
        return getattr(processor, name, None) if switch is None or getattr(processor, switch, False) else None

    size, crop_size = setting("size", "do_resize"), setting("crop_size", "do_center_crop")
    if not size or setting("resample") is None:
        return None
    resize = (
        [size.get("shortest_edge")] if size.get("shortest_edge") else [size.get("height"), size.get("width")]
    )
    crop = [crop_size.get("height"), crop_size.get("width")] if crop_size else None
    if None in resize:
        return None
    if setting("crop_pct") and len(resize) == 1 and not crop:
        # ConvNeXt's processor, which ResNet and RegNet share, crops only below 384 pixels.
        square = resize * 2
        resize, crop = ([int(resize[0] / processor.crop_pct)], square) if resize[0] < 384 else (square, None)

    # The record's mean and deviation are for pixels in [0, 1].
    scale = 255 * (setting("rescale_factor", "do_rescale") or 1)
    mean, std = (
        (np.broadcast_to(setting(name, "do_normalize") or neutral, 3) / scale).tolist()
        for name, neutral in (("image_mean", 0), ("image_std", 1))
    )
    record = preprocess_record(resize, crop, Image.Resampling(processor.resample).name.lower(), mean, std)
    if record and len(resize) == 1 and size.get("longest_edge"):
        record["max_size"] = size.get("longest_edge")
    return record


def _agrees(record: Record, picture: Image.Image, result: Pixels) -> bool:
    size = record["resize"][::-1]
    if len(size) == 1:
        size = [size[0] * side // min(picture.size) for side in picture.size]
    pixels = np.asarray(picture.resize(size, Image.Resampling[record["interpolation"].upper()]))
    height, width = record.get("crop", pixels.shape[:2])
    top, left = (pixels.shape[0] - height) // 2, (pixels.shape[1] - width) // 2
    pixels = pixels[top : top + height, left : left + width]
    result = result.transpose(1, 2, 0)
    if result.shape != pixels.shape:
        return False
    grey_levels = (result * record["std"] + record["mean"]) * 255
    return bool(np.abs(grey_levels - pixels).mean() < 0.5)
