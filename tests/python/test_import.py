import json
import resource
import signal
import subprocess
import sys
import time
import zipfile
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
import torchvision
import transformers
from planish.importer import ModelImportError, export, import_model
from planish.importer.classes import imagenet_classes, named_classes
from planish.importer.image_processor import image_forms
from torch import nn

COMMAND = [sys.executable, "-m", "planish.importer"]


@pytest.fixture(autouse=True)
def _seeded_in_own_folder(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


def command(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)


def records(path="m.onnx"):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


def shapes(ports):
    return {port["name"]: port["shape"] for port in ports}


def assert_gives(expected, **feed):
    session = onnxruntime.InferenceSession("m.onnx")
    found = session.run(None, {name: tensor.numpy() for name, tensor in feed.items()})[0]
    expected = expected.detach().numpy()
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


class Small(nn.Module):
    def __init__(self, finish=lambda x: x.flatten(1)):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 32, 7), nn.BatchNorm2d(32), nn.ReLU())
        self.finish = finish

    def forward(self, image):
        return self.finish(self.body(image))


def save_program(module, batch=1, **options):
    torch.export.save(torch.export.export(module, (torch.randn(batch, 3, 8, 8),), **options), "m.pt2")


def save_timm(**settings):
    module = timm.create_model("test_resnet", pretrained_cfg_overlay=settings).eval()
    Path("folder").mkdir()
    timm.models._hub.save_for_hf(module, "folder", safe_serialization=True)
    return module


def test_resnet18_through_the_command():
    done = command("timm:resnet18.a1_in1k", "-o", "m.onnx", "--json")
    assert (done.returncode, done.stderr) == (0, "")
    summary = json.loads(done.stdout)
    assert shapes(summary["inputs"]) == {"input": ["batch", 3, 224, 224]}
    assert shapes(summary["outputs"]) == {"logits": ["batch", 1000]}

    model = onnx.load("m.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [opset.version for opset in model.opset_import] == [20]
    assert {"layer1.0.conv1/Conv", "layer1.0.bn1/BatchNormalization", "layer1.0/Add", "fc/Gemm"} <= {
        node.name for node in model.graph.node
    }
    assert records()["planish.preprocess"] == {
        "version": 1,
        "resize": [235],
        "crop": [224, 224],
        "interpolation": "bicubic",
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
    }
    classes = records()["planish.classes"]
    assert (classes["ids"][0], classes["names"][0]) == ("n01440764", "tench, Tinca tinca")
    images = torch.randn(3, 3, 224, 224)
    assert_gives(timm.create_model("resnet18.a1_in1k", pretrained=True).eval()(images), input=images)


@pytest.mark.parametrize(("crop_mode", "resize"), [("squash", [80, 80]), ("border", None)])
def test_timm_folder_follows_the_crop_mode_and_claims_no_imagenet_classes(crop_mode, resize):
    save_timm(crop_mode=crop_mode, input_size=(3, 64, 64), crop_pct=0.8)
    summary = import_model("timm:folder", "m.onnx")
    assert records().get("planish.preprocess", {}).get("resize") == resize
    assert bool(summary["notes"]) == (resize is None)
    assert shapes(summary["outputs"]) == {"logits": ["batch", 1000]}
    assert not summary["classes"]


def test_torchvision_reads_cached_weights_but_no_other_pickles(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    module = torchvision.models.squeezenet1_1().eval()
    cached = (
        tmp_path / "hub/checkpoints" / torchvision.models.SqueezeNet1_1_Weights.DEFAULT.url.split("/")[-1]
    )
    cached.parent.mkdir(parents=True)
    torch.save(module.state_dict(), cached)
    import_model("torchvision:squeezenet1_1", "m.onnx")
    images = torch.randn(3, 3, 224, 224)
    assert_gives(module(images), input=images)
    assert records()["planish.preprocess"]["resize"] == [256]
    assert records()["planish.classes"]["ids"] == imagenet_classes()["ids"]

    torch.save(Fraction(1, 2), cached)
    with pytest.raises(ModelImportError, match="more than tensors"):
        import_model("torchvision:squeezenet1_1", "m.onnx")


def test_synset_ids_need_imagenets_names_in_imagenets_order():
    names = imagenet_classes()["names"]
    assert named_classes(["background", *names], [])["ids"][:2] == ["background", "n01440764"]
    assert "ids" not in named_classes([names[1], names[0], *names[2:]], [])
    assert named_classes([f"LABEL_{index}" for index in range(1000)], []) is None


TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def test_text_classifier_takes_any_length_and_padding():
    config = transformers.BertConfig(
        vocab_size=50, id2label={0: "no", 1: "yes"}, initializer_range=0.5, **TINY
    )
    module = transformers.BertForSequenceClassification(config).eval()
    module.save_pretrained("folder")
    summary = import_model("hf:folder", "m.onnx")
    feed = {
        "input_ids": torch.randint(50, (3, 7)),
        "attention_mask": torch.ones(3, 7, dtype=torch.int64).tril(3),
        "token_type_ids": torch.randint(2, (3, 7)),
    }
    assert shapes(summary["inputs"]) == {name: ["batch", "sequence"] for name in feed}
    assert records() == {"planish.classes": {"version": 1, "names": ["no", "yes"]}}
    assert_gives(module(**feed).logits, **feed)


def test_detector_takes_any_size():
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1])
    layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=32, num_queries=5, **layers)
    module = transformers.DetrForObjectDetection(config).eval()
    module.save_pretrained("folder")
    transformers.DetrImageProcessor(size={"shortest_edge": 96, "longest_edge": 160}).save_pretrained("folder")
    summary = import_model("hf:folder", "m.onnx")
    assert shapes(summary["inputs"]) == {"pixel_values": ["batch", 3, "height", "width"]}
    assert shapes(summary["outputs"]) == {"logits": ["batch", 5, 3], "pred_boxes": ["batch", 5, 4]}
    assert records()["planish.preprocess"].items() >= {"resize": [96], "max_size": 160}.items()
    images = torch.randn(3, 3, 75, 51)
    assert_gives(module(images).logits, pixel_values=images)


@pytest.mark.parametrize(
    ("name", "settings", "geometry"),
    [
        ("ViT", {}, ([224, 224], None)),
        ("CLIP", {}, ([224], [224, 224])),
        ("ConvNext", {"size": {"shortest_edge": 224}}, ([256], [224, 224])),
        ("ConvNext", {"size": {"shortest_edge": 384}}, ([384, 384], None)),
        ("MobileViT", {}, None),  # It swaps the channels.
    ],
)
def test_image_processors(name, settings, geometry):
    record = image_forms(getattr(transformers, f"{name}ImageProcessor")(**settings))[0].preprocess
    assert (record and (record["resize"], record.get("crop"))) == geometry


def test_generators_and_incomplete_checkpoints_are_refused():
    transformers.GPT2Config(architectures=["GPT2LMHeadModel"]).save_pretrained("generator")
    with pytest.raises(ModelImportError, match="GPT2LMHeadModel is not an image or text encoder"):
        import_model("hf:generator", "m.onnx")

    transformers.BertModel(transformers.BertConfig(vocab_size=50, **TINY)).save_pretrained("headless")
    claim = transformers.BertConfig(vocab_size=50, architectures=["BertForSequenceClassification"], **TINY)
    claim.save_pretrained("headless")
    with pytest.raises(ModelImportError, match=r"lacks 2 of the weights, such as classifier\.bias"):
        import_model("hf:headless", "m.onnx")


@pytest.mark.parametrize("options", [{}, {"batch": 2, "dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},)}])
def test_program_gets_a_free_batch_and_module_names(tmp_path, options):
    module = Small().eval()
    save_program(module, **options)
    summary = import_model("m.pt2", "m.onnx")
    assert shapes(summary["inputs"]) == {"image": ["batch", 3, 8, 8]}
    assert "body.1/BatchNormalization" in [node.name for node in onnx.load("m.onnx").graph.node]
    assert b".py" not in (tmp_path / "m.onnx").read_bytes()
    images = torch.randn(5, 3, 8, 8)
    assert_gives(module(images), image=images)


def test_program_with_a_built_in_batch_keeps_it():
    save_program(Small(lambda x: {"flat": x.view(x.size(0), -1)}).eval())
    summary = import_model("m.pt2", "m.onnx")
    assert shapes(summary["outputs"]) == {"flat": [1, 128]}
    assert "batch size is as saved" in summary["notes"][0]


def test_unusable_programs_are_refused(tmp_path):
    save_program(Small().train(), batch=2)
    with pytest.raises(ModelImportError, match="training mode"):
        import_model("m.pt2", "m.onnx")

    pickled = BytesIO()
    torch.save(Fraction(1, 2), pickled)
    with zipfile.ZipFile("m.pt2") as original, zipfile.ZipFile("object.pt2", "w") as changed:
        for name in original.namelist():
            changed.writestr(name, pickled.getvalue() if "sample_inputs" in name else original.read(name))
    with pytest.raises(ModelImportError, match=r"object\.pt2: .*more than tensors"):
        import_model("object.pt2", "m.onnx")

    (tmp_path / "cut.pt2").write_bytes((tmp_path / "m.pt2").read_bytes()[:2000])
    with pytest.raises(ModelImportError, match=r"cut\.pt2: it is cut short"):
        import_model("cut.pt2", "m.onnx")
    with pytest.raises(ModelImportError, match="would overwrite the input"):
        import_model("m.pt2", "new/../m.pt2")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cut.pt2", "m.pt2", "object.pt2"]


def test_a_file_that_differs_from_pytorch_is_not_kept(tmp_path):
    save_program(Small(lambda x: x + torch.rand_like(x)).eval())
    with pytest.raises(ModelImportError, match=r"output 'output' is .* off PyTorch's"):
        import_model("m.pt2", "m.onnx")
    assert [file.name for file in tmp_path.iterdir()] == ["m.pt2"]


def test_large_weights_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "SINGLE_FILE_BYTES", 1000)
    module = save_timm(input_size=(3, 64, 64))
    import_model("timm:folder", "m.onnx")
    (weights,) = tmp_path.glob("m.onnx.*.data")
    assert weights.stat().st_size > (tmp_path / "m.onnx").stat().st_size
    images = torch.randn(1, 3, 64, 64)
    assert_gives(module(images), input=images)


def test_no_room_keeps_the_old_file(tmp_path):
    save_timm(input_size=(3, 64, 64))
    (tmp_path / "m.onnx").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(ModelImportError, match=r"cannot write 'm\.onnx': File too large"):
            import_model("timm:folder", "m.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "m.onnx").read_text() == "old"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["folder", "m.onnx"]


def test_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    monkeypatch.delitem(sys.modules, "planish.importer.from_timm", raising=False)
    with pytest.raises(ModelImportError, match="needs the Python package timm"):
        import_model("timm:resnet18", "m.onnx")


def test_exit_status(tmp_path):
    assert command("timm:resnet18").returncode == 2
    failed = command("resnet18", "-o", "m.onnx", "--json")
    assert failed.returncode == 1
    assert failed.stderr == f"planish: error: {json.loads(failed.stdout)['error']}\n"

    with subprocess.Popen(
        [*COMMAND, "timm:resnet18.a1_in1k", "-o", "m.onnx"],
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        while not any(tmp_path.iterdir()) and running.poll() is None:
            time.sleep(0.01)
        time.sleep(0.1)
        running.send_signal(signal.SIGINT)
    assert running.returncode == 130
    assert not any(tmp_path.iterdir())
