"""Quantizes a small network, with activations of 2 bits, and wins back by training what that costs.

    python examples/qat.py OUT [--data FOLDER]

The data is Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from Debian's package dataset-fashion-mnist.
Each accuracy is that of an exported file, in ONNX Runtime, on the 10,000 test images.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import onnxruntime
import planish
import torch
from planish.onnxruntime import ONNXRUNTIME_PATTERNS
from planish.quantize import QuantConfig, TensorQuantConfig, freeze_batch_norm, quantize
from torch import Tensor, nn

BATCH = 128
Data = tuple[Tensor, Tensor]


def load(folder: Path, part: str) -> Data:
    def read(name: str, header_bytes: int) -> Tensor:
        return torch.tensor(
            np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header_bytes)
        )

    pixels = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    return pixels / 255, read(f"{part}-labels-idx1-ubyte.gz", 8).long()


def network() -> nn.Module:
    def layer(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU()]

    def separable(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        return layer(inputs, inputs, 3, stride, inputs) + layer(inputs, outputs, 1)

    features = layer(1, 16, 3, 2) + separable(16, 32, 2) + separable(32, 64, 1) + separable(64, 64, 2)
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def train(model: nn.Module, data: Data, epochs: int, rate: float, freeze_at: float = 1) -> None:
    images, labels = data
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(images)).split(BATCH)]
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=len(batches), pct_start=0.1)
    model.train()
    for step, rows in enumerate(batches):
        # The last steps see the very weights that the file will have.
        if step == int(freeze_at * len(batches)):
            freeze_batch_norm(model)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimizer.step()
        schedule.step()


def exported_accuracy(model: nn.Module, file: Path, data: Data) -> float:
    images, labels = data
    session = onnxruntime.InferenceSession(planish.export(model, file, images[:1], input_names=["image"]))
    scores = np.concatenate([session.run(None, {"image": part.numpy()})[0] for part in images.split(500)])
    return 100 * float(np.mean(scores.argmax(1) == labels.numpy()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(
            f"{arguments.data} is not there: run `apt install dataset-fashion-mnist`, or give --data"
        )
    arguments.out.mkdir(parents=True, exist_ok=True)
    training, test = load(arguments.data, "train"), load(arguments.data, "t10k")
    torch.manual_seed(0)

    model = network()
    train(model, training, epochs=3, rate=1e-2)
    in_float = exported_accuracy(model, arguments.out / "float.onnx", test)
    print(f"Float:      {in_float:.2f}%")

    fused = planish.transform(model, training[0][:1], ONNXRUNTIME_PATTERNS).model
    config = QuantConfig(activation=TensorQuantConfig(n_bits=2, learn_scale=True), samples=512)
    quantized = quantize(fused, config=config, forward_loop=lambda module: module(training[0][:512]))
    calibrated = exported_accuracy(quantized, arguments.out / "ptq.onnx", test)
    print(f"Calibrated: {calibrated:.2f}%")

    train(quantized, training, epochs=3, rate=3e-3, freeze_at=0.8)
    trained = exported_accuracy(quantized, arguments.out / "qat.onnx", test)
    print(f"Trained:    {trained:.2f}%")
    print(f"Training won back {trained - calibrated:.2f} of the {in_float - calibrated:.2f} points.")


if __name__ == "__main__":
    main()
