"""`timm:NAME`."""

from pathlib import Path
from typing import Any

import timm
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import infer_imagenet_subset
from timm.data.transforms_factory import create_transform

from .classes import imagenet_classes, named_classes
from .errors import Unsuitable
from .model import Model, Record, image_form, preprocess_record, tensors_only


def load(name: str) -> Model:
    if Path(name, "config.json").is_file():
        name = f"local-dir:{name}"
    else:
        name = name.removeprefix("timm/")
        if "/" in name and ":" not in name:
            name = f"hf-hub:{name}"
    registered = ":" not in name
    if registered and not timm.is_model(name):
        raise Unsuitable("timm has no such model, and there is no folder of that name with a config.json")
    with tensors_only():
        module: Any = timm.create_model(name, pretrained=True, exportable=True)

    config = resolve_model_data_config(module)
    output = "logits" if module.num_classes else "features"
    model = Model(
        module,
        lambda network, feed: {output: network(feed["input"])},
        [image_form("input", config["input_size"], _preprocess(config))],
    )
    if labels := module.pretrained_cfg.get("label_names"):
        names = [labels[key] for key in sorted(labels, key=int)] if isinstance(labels, dict) else labels
        model.classes = named_classes([str(name) for name in names], model.notes)
    elif registered and (subset := infer_imagenet_subset(module)):
        # Only of timm's own weights is it known that a head of this size was trained on ImageNet.
        model.classes = imagenet_classes(subset)
    return model


def _preprocess(config: Record) -> Record | None:
    steps = create_transform(**config).transforms
    if [type(step).__name__ for step in steps] != ["Resize", "CenterCrop", "MaybeToTensor", "Normalize"]:
        return None
    resize, crop = steps[:2]
    size = [resize.size] if isinstance(resize.size, int) else resize.size
    return preprocess_record(size, crop.size, resize.interpolation.value, config["mean"], config["std"])
