"""The `planish.classes` record."""

import re
from collections.abc import Sequence

from .model import Record


def imagenet_classes(subset: str = "imagenet-1k") -> Record:
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo(subset)
    return {"version": 1, "ids": list(info.label_names()), "names": list(info.label_descriptions())}


def named_classes(names: Sequence[str], notes: list[str]) -> Record | None:
    """Record a model's own labels, with synset ids if they are ImageNet's, in its order."""
    if all(re.fullmatch(r"LABEL_\d+", name) for name in names):
        return None
    if all(re.fullmatch(r"n\d{8}", name) for name in names):
        return {"version": 1, "ids": list(names)}
    record = {"version": 1, "names": list(names)}
    # Models that came from TensorFlow start with a background class.
    extra = len(names) - 1000
    if extra not in (0, 1):
        return record
    try:
        imagenet = imagenet_classes()
    except ModuleNotFoundError:
        notes.append(
            "No synset ids are recorded: comparing the labels with ImageNet's needs the package timm."
        )
        return record
    if all(map(_same_class, names[extra:], imagenet["names"])):
        record["ids"] = [*names[:extra], *imagenet["ids"]]
    return record


def _same_class(label: str, lemmas: str) -> bool:
    # Libraries keep one lemma or all, and torchvision extends those that occur twice, as in "crane bird".
    words = re.findall(r"\w+", label.casefold().replace("_", " "))
    spellings = (re.findall(r"\w+", lemma) for lemma in lemmas.casefold().split(","))
    return any(words[: len(spelling)] == spelling for spelling in spellings)
