"""`torchvision:NAME`, or `torchvision:NAME.WEIGHTS`."""

from urllib.error import URLError

from torchvision import models

from .classes import named_classes
from .errors import Unsuitable
from .model import Model, any_size_form, image_form, preprocess_record, tensors_only


def load(name: str) -> Model:
    architecture, _, tag = name.partition(".")
    choices = models.get_model_weights(architecture).__members__
    weights = choices.get(tag.upper() or "DEFAULT")
    if weights is None:
        raise Unsuitable(f"its weights are: {', '.join(choices)}")
    preset = weights.transforms()
    task = type(preset).__name__
    if task not in ("ImageClassification", "SemanticSegmentation") or architecture.startswith("quantized_"):
        raise Unsuitable(
            "only torchvision's float classification and segmentation models can be imported by name"
        )
    try:
        with tensors_only():
            module = models.get_model(architecture, weights=weights)
    except URLError as error:
        raise Unsuitable(f"its weights did not download from {weights.url} ({error.reason})") from error

    crop = preset.crop_size * 2 if task == "ImageClassification" else None
    preprocess = preprocess_record(
        preset.resize_size, crop, preset.interpolation.value, preset.mean, preset.std
    )
    if crop:
        form = image_form("input", (3, *crop), preprocess)
        model = Model(module, lambda network, feed: {"logits": network(feed["input"])}, [form])
    else:
        form = any_size_form("input", (3, *preset.resize_size * 2), preprocess)
        model = Model(module, lambda network, feed: {"logits": network(feed["input"])["out"]}, [form])
    model.classes = named_classes(weights.meta["categories"], model.notes)
    return model
