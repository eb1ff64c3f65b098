"""Benchmarks a baseline, and an INT8 experiment with a free batch size, on a board behind the hub's queue.

planish login URL                                   # here, and on the board
planish worker --board orin                         # on the board
python examples/experiments.py hub://orin
"""

import argparse

import planish
import torch
from torch import nn


class Small(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        blocks = [
            nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
            )
            for inputs, outputs in [(3, 32), (32, 64), (64, 128)]
        ]
        self.layers = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 20))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.layers(x)
        return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("device", help="a device's name or address")
    device = parser.parse_args().device
    # Weights and samples are random, which does for latency. Calibrate on real ones to deploy the result.
    model, example = Small().eval(), torch.randn(4, 3, 32, 32)

    baseline = planish.init("demo", "small", device=device)
    baseline.export(baseline.convert(model, example))
    baseline.benchmark()

    experiment = planish.init("demo", baseline.baseline, "dynamic", device=device)
    quantized = experiment.convert(
        model, example, forward_loop=lambda module: module(torch.randn(32, 3, 32, 32))
    )
    experiment.export(quantized, dynamic_axis_options={"x": 0})
    experiment.benchmark(dynamic_input_options={"x": {"min": 1, "opt": 4, "max": 8, "test": 5}})
    print(f"To change what is quantized, edit {experiment.folder / 'plan.json'} and convert again.")


if __name__ == "__main__":
    main()
