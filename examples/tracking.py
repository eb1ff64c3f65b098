"""Sets a float model against its INT8 form step by step, and records the steps as a tree of runs.

python examples/tracking.py out                                  # ONNX Runtime, here
python examples/tracking.py out --target tensorrt --device orin

The samples are crops of scikit-image's photographs. They have no labels, so accuracy is the share on which
a build gives the class that PyTorch gives.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import planish
import skimage.data
import timm
import torch
from experiments import Small
from planish.onnxruntime import ONNXRUNTIME_PATTERNS
from planish.quantize import QuantStub, WeightFakeQuantize, quantize
from planish.tensorrt import TENSORRT_PATTERNS
from planish.tracking import Client
from torch import nn
from torchvision.transforms import v2


def crops(count: int, size: int) -> torch.Tensor:
    photographs = [getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")]
    normalize = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    prepare = v2.Compose(
        [v2.ToImage(), v2.RandomResizedCrop(size), v2.ToDtype(torch.float32, scale=True), normalize]
    )
    return torch.stack([prepare(photographs[index % len(photographs)]) for index in range(count)])


class Study:
    def __init__(self, options: argparse.Namespace, client: Client) -> None:
        self.options, self.client, self.folder = options, client, Path(options.output)
        self.folder.mkdir(parents=True, exist_ok=True)

    def prepare(self) -> None:
        torch.manual_seed(0)
        is_small = self.options.model == "small"
        self.model: nn.Module = (
            Small() if is_small else timm.create_model(self.options.model, pretrained=True)
        ).eval()
        self.calibration, samples = crops(96, 32 if is_small else 224).split([32, 64])
        with torch.no_grad():
            np.save(self.folder / "labels.npy", self.model(samples).argmax(1).numpy())
        np.savez(self.folder / "samples.npz", x=samples.numpy(), labels=np.load(self.folder / "labels.npy"))
        self.client.log_batch(
            params=[("calibration_samples", len(self.calibration)), ("evaluation_samples", len(samples))],
            metrics=[("parameters", sum(weights.numel() for weights in self.model.parameters()), None)],
        )
        self.client.log_artifact(self.folder / "labels.npy", name="labels")

    def compile(self, variant: str) -> Path:
        started, target, model, example = (
            time.perf_counter(),
            self.options.target,
            self.model,
            self.calibration[:1],
        )
        if variant == "int8":
            fused = planish.transform(
                model, example, TENSORRT_PATTERNS if target == "tensorrt" else ONNXRUNTIME_PATTERNS
            ).model
            model = quantize(fused, example, forward_loop=lambda module: module(self.calibration))
            for name, kind in [
                ("activation_quantizers", QuantStub),
                ("weight_quantizers", WeightFakeQuantize),
            ]:
                self.client.log_metric(name, sum(isinstance(part, kind) for part in model.modules()))
        exported = planish.export(
            model, self.folder / f"{variant}-export.onnx", example, dynamic_axes={}, input_names=["x"]
        )
        built = self.folder / f"{variant}.{'engine' if target == 'tensorrt' else 'onnx'}"
        result = planish.onnx.compile(
            exported, built, target=target, device=self.options.device, calib=self.folder / "samples.npz"
        )
        self.client.log_tag("candidate", variant)
        self.client.log_batch(
            params=[("target", target)],
            metrics=[
                ("size_bytes", result["size_bytes"], None),
                ("seconds", time.perf_counter() - started, None),
            ],
        )
        self.client.log_artifact(exported, name="exported")
        self.client.log_artifact(built, name="built")
        return built

    def profile(self, built: Path) -> dict[str, float]:
        timed = planish.onnx.profile(built, self.folder / "profile.json", device=self.options.device)
        judged = planish.onnx.eval(built, data=self.folder / "samples.npz", device=self.options.device)
        figures = {
            "latency_ms": timed["latency_ms"]["median"],
            "top1": judged["top1"],
            "top5": judged["top5"],
        }
        self.client.log_batch(metrics=figures, tags={"runtime": timed["device"]["runtime"]})
        self.client.log_artifact(self.folder / "profile.json")
        return figures

    def compare(self, figures: dict[str, dict[str, float]]) -> dict[str, float]:
        before, after = figures["baseline"], figures["int8"]
        summary = {
            "speedup": before["latency_ms"] / after["latency_ms"],
            "top1_drop": before["top1"] - after["top1"],
        }
        (self.folder / "summary.json").write_text(json.dumps(figures | {"comparison": summary}, indent=2))
        self.client.log_batch(metrics=summary)
        self.client.log_artifact(self.folder / "summary.json", name="summary")
        return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output")
    parser.add_argument(
        "--model", default="resnet18.a1_in1k", help="one of timm's, or 'small' for a quick try"
    )
    parser.add_argument("--target", choices=["onnxruntime", "tensorrt"], default="onnxruntime")
    parser.add_argument("--device", default="")
    options = parser.parse_args()

    client = Client()
    project = client.set_project("Tracking demo")
    study = Study(options, client)
    with client.start_run("graph", name=f"{options.model}: baseline against INT8") as root:
        client.log_batch(params=[("model", options.model), ("torch", torch.__version__)])
    with client.start_run("setup", name="Prepare the data", parent_run_id=root.id) as setup:
        study.prepare()
    figures = {}
    for variant in ("baseline", "int8"):
        with client.start_run("compile", name=f"Compile {variant}", parent_run_id=setup.id) as compiled:
            built = study.compile(variant)
        with client.start_run("profile", name=f"Profile {variant}", parent_run_id=compiled.id):
            figures[variant] = study.profile(built)
    with client.start_run("eval", name="Compare", parent_run_id=root.id):
        print(study.compare(figures))
    hub = client.api_config.base_url
    print(f"{hub}projects/{project.id}" if hub else f"planish runs list --project '{project.name}'")


if __name__ == "__main__":
    main()
