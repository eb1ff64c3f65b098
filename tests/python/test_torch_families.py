"""Whole architectures, with every parameter and statistic randomized."""

import planish
import pytest
import timm
import torch
import torchvision
from planish.onnxruntime import ONNXRUNTIME_PATTERNS
from planish.quantize import WeightFakeQuantize, quantize
from planish.tensorrt import TENSORRT_PATTERNS
from torch_support import (
    NO_RECOVERY,
    assert_same,
    assert_trains_alike,
    images,
    loop_over,
    randomized,
    worst_steps_between,
)

# The smallest of each of torchvision's families, with the side of its images.
TORCHVISION = dict.fromkeys([
    "alexnet", "convnext_tiny", "densenet121", "efficientnet_b0", "efficientnet_v2_s", "googlenet",
    "mnasnet0_5", "mobilenet_v2", "mobilenet_v3_small", "regnet_x_400mf", "regnet_y_400mf", "resnet18",
    "resnext50_32x4d", "shufflenet_v2_x0_5", "squeezenet1_1", "vgg11_bn", "wide_resnet50_2",
    "lraspp_mobilenet_v3_large", "deeplabv3_resnet50",
], 64) | {"inception_v3": 107, "maxvit_t": 224, "swin_t": 96, "swin_v2_t": 96, "vit_b_32": 224}  # fmt: skip
TIMM = {
    "deit_tiny_distilled_patch16_224": 224, "dm_nfnet_f0": 64, "edgenext_xx_small": 64, "ghostnet_050": 64,
    "levit_128s": 224, "mixer_s32_224": 224, "mobilevit_xxs": 64, "poolformer_s12": 64, "repvgg_a0": 64,
    "resnest14d": 64, "tf_efficientnet_lite0": 64, "xcit_nano_12_p16_224": 64,
}  # fmt: skip
QUICK = ["resnet18", "mobilenet_v3_small", "deit_tiny_distilled_patch16_224"]


def create(name):
    if name in TIMM:
        return timm.create_model(name, **({} if name == "ghostnet_050" else {"drop_path_rate": 0.1}))
    # The auxiliary heads only exist in training.
    options = {"aux_logits": False, "init_weights": False} if name in ("googlenet", "inception_v3") else {}
    is_segmenter = name in torchvision.models.list_models(torchvision.models.segmentation)
    return torchvision.models.get_model(
        name, **options, **({"weights_backbone": None} if is_segmenter else {})
    )


def test_the_list_has_every_family():
    def family(name):
        return torchvision.models.get_model_builder(name).__module__

    assert {*map(family, torchvision.models.list_models(torchvision.models))} <= {*map(family, TORCHVISION)}


@pytest.mark.filterwarnings("error:.*(batch size|eval mode)")
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name in QUICK else pytest.mark.families) for name in TORCHVISION | TIMM],
)
def test_a_family(name, tmp_path):
    size = (TORCHVISION | TIMM)[name]
    model, example, others = randomized(create(name)), images(1, size), images(4, size, seed=1)
    with torch.no_grad():
        expected = model(others)
    for patterns in [TENSORRT_PATTERNS, ONNXRUNTIME_PATTERNS]:
        transformed = planish.transform(model, example, patterns).model
        with torch.no_grad():
            assert_same(transformed(others), expected)
        quantized = quantize(transformed, config=NO_RECOVERY, forward_loop=loop_over(others))
        assert any(isinstance(module, WeightFakeQuantize) for module in quantized.modules())
        assert (
            worst_steps_between(quantized, planish.export(quantized, tmp_path / "model.onnx"), others[:2])
            <= 1
        )
    # In float32, rounding flips enough ReLUs of a deep network to move its gradients by a percent.
    assert_trains_alike(transformed.double(), model.double(), [others.double()])
