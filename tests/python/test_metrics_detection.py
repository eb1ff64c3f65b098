import json
from types import SimpleNamespace

import numpy as np
import planish
import pytest
from metrics_support import RAW, SIDE, save_numbered, save_replay
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

IMAGES, ROWS = 40, 24
NAMES, IDS = ["cat", "dog", "traffic light"], [2, 5, 9]


def centres(boxes):
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1)


def corner_sizes(boxes):
    return np.concatenate([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], -1)


def make_scenes(root, crowds):
    """Objects in the cells of a grid, and detections near them that no NMS would merge."""
    random = np.random.default_rng(0)
    sizes = np.array([(192, 128), (144, 192)] * (IMAGES // 2))
    save_numbered(root / "images/val", map(tuple, sizes))
    cells = np.array([(x, y, x, y) for x in range(6) for y in range(4)])
    scale = (np.tile(sizes, 2) / [6, 4, 6, 4])[:, None]
    inner = np.array([0.2, 0.2, 0.8, 0.8])
    truth = (cells + inner + random.uniform(-0.05, 0.05, (IMAGES, ROWS, 4))) * scale
    found = truth + random.uniform(-0.08, 0.08, truth.shape) * scale
    present = random.random((IMAGES, ROWS)) < 0.3
    present[3] = False
    true_labels = random.integers(3, size=present.shape)
    labels = np.where(random.random(present.shape) < 0.9, true_labels, (true_labels + 1) % 3)
    scores = np.where(
        present, random.uniform(0.3, 1, present.shape), random.uniform(0.01, 0.45, present.shape)
    )

    objects = [
        {
            "image_id": int(i),
            "category_id": IDS[true_labels[i, k]],
            "bbox": corner_sizes(truth[i, k]).tolist(),
            "iscrowd": 0,
        }
        for i, k in np.argwhere(present)
    ]
    objects += [
        {"image_id": i, "category_id": 5, "bbox": [0, 0, 80, 90], "iscrowd": 1} for i in range(crowds)
    ]
    coco = {
        "images": [
            {"id": i, "file_name": f"{i:03}.png", "width": w, "height": h}
            for i, (w, h) in enumerate(sizes.tolist())
        ],
        "annotations": [
            {"id": n + 1, "area": 1, "segmentation": [[0, 0]], **entry} for n, entry in enumerate(objects)
        ],
        "categories": [{"id": id_, "name": name} for id_, name in zip(IDS, NAMES, strict=True)],
    }
    (root / "annotations").mkdir()
    file = root / "annotations/instances_val.json"
    file.write_text(json.dumps(coco))
    (root / "labels/val").mkdir(parents=True)
    for i in np.flatnonzero(present.any(1)):
        rows = np.column_stack([true_labels[i], centres(truth[i]) / np.tile(sizes[i], 2)])[present[i]]
        np.savetxt(root / f"labels/val/{i:03}.txt", rows)

    judge = COCO(file)
    results = [
        {
            "image_id": i,
            "category_id": IDS[labels[i, k]],
            "bbox": corner_sizes(found[i, k]).tolist(),
            "score": scores[i, k],
        }
        for i, k in np.ndindex(IMAGES, ROWS)
    ]
    judge.dataset["info"] = {}
    evaluation = COCOeval(judge, judge.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    boxes = found / 2 + np.tile(SIDE - sizes / 2, 2)[:, None] / 2
    return SimpleNamespace(
        root=root, file=file, boxes=boxes, scores=scores, labels=labels, stats=100 * evaluation.stats
    )


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return make_scenes(tmp_path_factory.mktemp("scenes"), crowds=0)


def layouts(boxes, scores, labels):
    score, label = scores[..., None], labels[..., None]
    by_class = np.eye(3)[labels] * score
    logits = np.log(np.concatenate([by_class + 1e-9, 1 - score], -1)) + 5
    padded = np.concatenate([boxes, boxes[:, :2]], 1), np.pad(scores, [(0, 0), (0, 2)], constant_values=1)
    return {
        "yolov5": {"y": np.concatenate([centres(boxes), score, np.eye(3)[labels]], -1)},
        "yolov8": {"y": np.concatenate([centres(boxes), by_class], -1).transpose(0, 2, 1)},
        "yolov8 normalized": {"y": np.concatenate([centres(boxes) / SIDE, by_class], -1).transpose(0, 2, 1)},
        "needs NMS": {
            "y": np.concatenate([np.concatenate([centres(boxes), by_class * k], -1) for k in (1, 0.9)], 1)
        },
        "rows": {"y": np.concatenate([boxes, score, label], -1)},
        "indexed": {"y": np.concatenate([0 * score, boxes, label, score], -1), "batched": False},
        "separate": {"a": boxes, "b": labels, "c": scores},
        "unbatched": {"boxes": boxes, "labels": labels, "scores": scores, "batched": False},
        "dets": {"dets": np.concatenate([boxes, score], -1), "labels": labels},
        "counted": {
            "num": np.full((IMAGES, 1), ROWS),
            "boxes": padded[0],
            "scores": padded[1],
            "det_classes": np.pad(labels, [(0, 0), (0, 2)]) * 1.0,
        },
        "by class": {"boxes": boxes, "scores": by_class},
        "detr": {"logits": logits, "pred_boxes": centres(boxes) / SIDE},
        "detr-sigmoid": {
            "logits": np.log((by_class + 1e-9) / (1 - by_class)),
            "pred_boxes": centres(boxes) / SIDE,
        },
    }


def save_detector(path, scenes, layout, classes=NAMES, **changes):
    parts = {"boxes": scenes.boxes, "scores": scenes.scores, "labels": scenes.labels, **changes}
    return save_replay(path, classes, **layouts(**parts)[layout])


@pytest.mark.parametrize(
    "layout", layouts(np.ones((IMAGES, 2, 4)), np.full((IMAGES, 2), 0.5), np.ones((IMAGES, 2), int))
)
def test_every_layout_gets_the_map_of_pycocotools(scenes, tmp_path, layout):
    model = save_detector(tmp_path / "m.onnx", scenes, layout)
    options = {"layout": "indexed-rows"} if layout == "indexed" else {}
    result = planish.onnx.eval(model, data=scenes.file, reference=model, **RAW, **options)
    assert 20 < scenes.stats[0] < 80
    assert (result["map"], result["map50"]) == pytest.approx(scenes.stats[:2], abs=1e-6)
    assert result["loss"] == result["estimated_drop"]["high"] == result["drop"]["high"] == 0
    assert result["kept_detections"] == 100


def test_crowds_count_as_in_pycocotools(scenes, tmp_path):
    crowded = make_scenes(tmp_path, crowds=20)
    result = planish.onnx.eval(save_detector(tmp_path / "m.onnx", crowded, "rows"), data=tmp_path, **RAW)
    assert result["map"] == pytest.approx(crowded.stats[0], abs=1e-6)
    assert crowded.stats[0] > scenes.stats[0]


@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "detr"])
@pytest.mark.parametrize("data", ["images/val", "annotations/instances_val.json"])
def test_labels_need_no_class_names_where_the_count_tells(scenes, tmp_path, layout, data):
    model = save_detector(tmp_path / "m.onnx", scenes, layout, classes=None)
    assert planish.onnx.eval(model, data=scenes.root / data, **RAW)["map"] == pytest.approx(
        scenes.stats[0], abs=1e-6
    )


def test_what_cannot_be_told_is_asked_for(scenes, tmp_path):
    with pytest.raises(planish.Error, match="pass --classes"):
        planish.onnx.eval(save_detector(tmp_path / "m.onnx", scenes, "rows", None), data=scenes.file, **RAW)
    with pytest.raises(planish.Error, match="pass --layout with one of"):
        planish.onnx.eval(
            save_detector(tmp_path / "m.onnx", scenes, "needs NMS", None, scores=scenes.scores / 9),
            data=scenes.file,
            **RAW,
        )
    turned = save_detector(
        tmp_path / "m.onnx", scenes, "separate", boxes=scenes.boxes[..., [1, 0, 3, 2]] / SIDE
    )
    with pytest.raises(planish.Error, match="xyxy or yxyx"):
        planish.onnx.eval(turned, data=scenes.file, **RAW)
    assert planish.onnx.eval(turned, data=scenes.file, layout="yxyx", **RAW)["map"] == pytest.approx(
        scenes.stats[0]
    )
    assert (
        "--layout"
        in planish.onnx.eval(turned, data=scenes.file, reference=turned, layout="xyxy", **RAW)["implausible"]
    )


@pytest.mark.parametrize("layout", ["yolov8", "separate"])
def test_the_estimate_follows_the_measured_drop(scenes, tmp_path, layout):
    reference = save_detector(tmp_path / "m.onnx", scenes, layout)
    noise = np.random.default_rng(1).normal(size=scenes.boxes.shape)
    slight, double, large = (
        planish.onnx.eval(
            save_detector(tmp_path / "q.onnx", scenes, layout, boxes=scenes.boxes + size * noise),
            data=scenes.file,
            reference=reference,
            **RAW,
        )
        for size in (0.04, 0.08, 0.5)
    )
    assert double["loss"] == pytest.approx(4 * slight["loss"], rel=0.1)
    assert 0 < slight["estimated_drop"]["points"] < 0.5
    assert large["drop"]["low"] > 3
    assert 1 < large["estimated_drop"]["points"] / large["drop"]["points"] < 2.5


@pytest.mark.parametrize("layout", ["yolov8", "rows", "detr"])
def test_without_labels_the_float_detections_are_the_truth(scenes, tmp_path, layout):
    images = save_numbered(tmp_path / "photos/cats", [(8, 8)] * IMAGES).parent
    reference = save_detector(tmp_path / "m.onnx", scenes, layout)

    def judge(**changes):
        build = save_detector(tmp_path / "q.onnx", scenes, layout, **changes)
        return planish.onnx.eval(build, data=images, reference=reference, **RAW)

    moved = scenes.boxes.copy()
    moved[:4] += 2
    confident = scenes.scores >= 0.5
    result = judge(boxes=moved)
    assert result["kept_detections"] == pytest.approx(100 * confident[4:].sum() / confident.sum())
    assert result["kept_detections"] < 95
    assert result["estimated_drop"]["points"] > 1
    assert judge(boxes=scenes.boxes + 0.1, scores=scenes.scores * 0.99)["estimated_drop"]["points"] < 0.1
    assert judge(scores=scenes.scores * 0.3)["kept_detections"] == 0
    assert judge(scores=np.maximum(scenes.scores, 0.9))["estimated_drop"]["points"] > 10
