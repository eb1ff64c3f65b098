from types import SimpleNamespace

import numpy as np
import planish
import pytest
from metrics_support import RAW, SIDE, save_numbered, save_replay
from PIL import Image

IMAGES, CELLS = 10, 24
NAMES = ["road", "sky", "car", "tree"]
HEIGHT, TOP = 64, 16


def enlarged(maps, side):
    return np.array(
        [
            [Image.fromarray(plane).resize((side, side), Image.Resampling.BILINEAR) for plane in planes]
            for planes in maps.astype(np.float32)
        ]
    )


def in_image(logits):
    return enlarged(logits, SIDE).argmax(1)[:, TOP : TOP + HEIGHT]


def mean_iou(found, masks):
    found, masks = found[masks != 255], masks[masks != 255]
    return 100 * np.mean(
        [
            ((found == c) & (masks == c)).sum() / ((found == c) | (masks == c)).sum()
            for c in np.union1d(found, masks)
        ]
    )


def save_masks(root, masks, mode):
    save_numbered(root / "images", [(SIDE, HEIGHT)] * IMAGES)
    (root / "masks").mkdir()
    for index, mask in enumerate(masks):
        image = Image.fromarray(mask.astype(np.uint16 if mode == "I;16" else np.uint8))
        if mode == "P":
            image.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
        (image if mode == "I;16" else image.convert(mode)).save(root / f"masks/{index:03}.png")
    return root


@pytest.fixture(scope="module")
def scenes():
    random = np.random.default_rng(0)
    logits = 5 * enlarged(random.normal(size=(IMAGES, 4, 4, 4)), CELLS)
    masks = in_image(logits + enlarged(random.normal(size=(IMAGES, 4, 8, 8)), CELLS))
    masks[:, :5] = 255
    return SimpleNamespace(logits=logits, masks=masks, score=mean_iou(in_image(logits), masks))


@pytest.mark.parametrize(
    ("layout", "mode"), [("nchw", "P"), ("nhwc", "L"), ("classes", "I;16"), ("nchw", "RGB")]
)
def test_miou_is_that_of_the_enlarged_maps(scenes, tmp_path, layout, mode):
    maps = {
        "nchw": scenes.logits,
        "nhwc": scenes.logits.transpose(0, 2, 3, 1),
        "classes": enlarged(scenes.logits, SIDE).argmax(1),
    }
    model = save_replay(tmp_path / "m.onnx", NAMES, y=maps[layout])
    result = planish.onnx.eval(
        model, data=save_masks(tmp_path / "data", scenes.masks, mode), reference=model, **RAW
    )
    assert (result["samples"], result["estimated_drop"]["high"]) == (IMAGES, 0)
    assert result["miou"] == pytest.approx(scenes.score, abs=0.01)
    assert "implausible" not in result


def test_white_is_the_object_in_black_and_white_masks(scenes, tmp_path):
    logit = scenes.logits[:, :1]
    found = enlarged(logit, SIDE)[:, 0, TOP : TOP + HEIGHT] > 0
    masks = np.roll(found, 2, 2)
    model = save_replay(tmp_path / "m.onnx", y=logit)
    result = planish.onnx.eval(model, data=save_masks(tmp_path / "data", 255 * masks, "L"), **RAW)
    assert result["miou"] == pytest.approx(mean_iou(found, masks), abs=0.01)


def test_the_estimate_follows_the_measured_drop_and_needs_no_labels(scenes, tmp_path):
    data = save_masks(tmp_path / "data", scenes.masks, "P")
    photos = save_numbered(tmp_path / "photos", [(8, 8)] * IMAGES)
    reference = save_replay(tmp_path / "m.onnx", NAMES, y=scenes.logits)
    noise = enlarged(np.random.default_rng(1).normal(size=(IMAGES, 4, 8, 8)), CELLS)
    for size in (0.2, 0.6):
        build = save_replay(tmp_path / "q.onnx", NAMES, y=scenes.logits + size * noise)
        measured = planish.onnx.eval(build, data=data, reference=reference, **RAW)["drop"]
        unlabelled = planish.onnx.eval(build, data=photos, reference=reference, **RAW)
        assert unlabelled["metric"] == "miou"
        assert measured["low"] / 1.5 < unlabelled["estimated_drop"]["points"] < 1.5 * measured["high"]


def test_pictures_are_not_taken_for_maps_of_classes(scenes, tmp_path):
    model = save_replay(tmp_path / "m.onnx", y=scenes.logits[:, :3])
    photos = save_numbered(tmp_path / "photos", [(8, 8)] * IMAGES)
    assert planish.onnx.eval(model, data=photos, reference=model, **RAW)["metric"] == "distance"


def test_wrong_masks_are_noticed(scenes, tmp_path):
    model = save_replay(tmp_path / "m.onnx", NAMES, y=scenes.logits)
    data = save_masks(tmp_path / "data", (scenes.masks + 1) % 4, "L")
    assert (
        "masks or the preprocessing"
        in planish.onnx.eval(model, data=data, reference=model, **RAW)["implausible"]
    )
    for mask, cause in [
        (Image.new("RGB", (SIDE, HEIGHT), "red"), "holds colours"),
        (Image.new("L", (SIDE, HEIGHT), 7), "holds 7, and the model has 4"),
        (Image.new("L", (9, 9)), "labels are for 9 x 9"),
    ]:
        mask.save(data / "masks/004.png")
        with pytest.raises(planish.Error, match=f"004.png.*{cause}"):
            planish.onnx.eval(model, data=data, **RAW)
    (data / "masks/004.png").unlink()
    with pytest.raises(planish.Error, match="has no mask"):
        planish.onnx.eval(model, data=data, **RAW)
