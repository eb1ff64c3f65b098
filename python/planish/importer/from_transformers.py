"""`hf:NAME`: a Transformers model, from the Hugging Face hub or a folder."""

import inspect
from pathlib import Path
from typing import Any

import torch
import transformers

from .classes import named_classes
from .errors import Unsuitable
from .image_processor import image_forms
from .model import Form, Model, Tensors, tensors_only

_HEADS = (
    "ForImageClassification",
    "ForImageClassificationWithTeacher",
    "ForObjectDetection",
    "ForSemanticSegmentation",
    "ForSequenceClassification",
    "ForTokenClassification",
    "ForQuestionAnswering",
    "ForMaskedLM",
)
_RESULTS = ("logits", "pred_boxes", "start_logits", "end_logits")


def load(name: str) -> Model:
    if (Path(name).is_dir() or name.startswith((".", "/"))) and not Path(name, "config.json").is_file():
        raise Unsuitable(f"'{name}' is not a folder with a config.json")
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    architecture = _architecture(config)
    with tensors_only():
        # Eager attention exports as plain MatMul and Softmax, without guards against empty rows.
        module, loading = architecture.from_pretrained(
            name, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
    if missing := sorted(loading["missing_keys"]):
        raise Unsuitable(f"its checkpoint lacks {len(missing)} of the weights, such as {missing[0]}")

    if module.main_input_name == "pixel_values":
        forms = image_forms(transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False))
    else:
        forms = [_text_form(module)]
    model = Model(module, _call, forms)
    model.classes = named_classes([label for _, label in sorted(config.id2label.items())], model.notes)
    return model


def _architecture(config: Any) -> Any:
    name = (config.architectures or ["a model without a stated architecture"])[0]
    architecture: Any = getattr(transformers, name, None)
    is_encoder = name.endswith("Model") and not config.is_encoder_decoder and not config.sub_configs
    if (
        architecture is None
        or architecture.main_input_name not in ("pixel_values", "input_ids")
        or architecture.can_generate()
        or not (name.endswith(_HEADS) or is_encoder)
    ):
        raise Unsuitable(
            f"{name} is not an image or text encoder, classifier, detector or semantic segmenter. "
            "Save it with torch.export.save, and import the .pt2 file"
        )
    return architecture


def _call(module: Any, feed: Tensors) -> Tensors:
    outputs = module(**feed, return_dict=True)
    # A head's outputs also carry the body's inner states, which nobody deploys.
    tensors = {name: value for name, value in outputs.items() if isinstance(value, torch.Tensor)}
    return {name: value for name, value in tensors.items() if name in _RESULTS} or tensors


def _text_form(module: Any) -> Form:
    config = module.config
    accepted = inspect.signature(module.forward).parameters
    random = torch.Generator().manual_seed(0)

    def feed(batch: int, length: int) -> Tensors:
        # The last row is padded, so that the mask's path is the one captured.
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[-1, -3:] = 0
        ids = torch.randint(config.vocab_size, mask.shape, generator=random)
        tensors = {
            "input_ids": ids.where(mask == 1, getattr(config, "pad_token_id", None) or 0),
            "attention_mask": mask,
        }
        if getattr(config, "type_vocab_size", 0) > 1:
            tensors["token_type_ids"] = torch.randint(2, mask.shape, generator=random)
        return {name: tensor for name, tensor in tensors.items() if name in accepted}

    feeds = [feed(2, 16), feed(1, 27)]
    return Form(feeds, {name: {0: "batch", 1: "sequence"} for name in feeds[0]})
