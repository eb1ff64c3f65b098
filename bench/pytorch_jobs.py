"""The jobs of pytorch.py, one to a process. Imports and making the model and its samples are not timed.

Usage: pytorch_jobs.py calibrate|step TOOL DEVICE
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import planish
import torch
import torchvision
from planish.onnxruntime import ONNXRUNTIME_PATTERNS
from planish.quantize import QuantConfig, quantize
from torch import nn
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86


def run_on(module: Any, batches: list[torch.Tensor]) -> None:
    with torch.no_grad():
        for batch in batches:
            module(batch)


def quantized(tool: str, model: nn.Module, batches: list[torch.Tensor], for_training: bool) -> Any:
    if tool == "float":
        return model.train()
    if tool != "pt2e":
        fused = planish.transform(
            model, batches[0], ONNXRUNTIME_PATTERNS if tool == "planish-onnxruntime" else None
        ).model
        module = quantize(
            fused, config=QuantConfig(recovery="none"), forward_loop=lambda m: run_on(m, batches)
        )
        return module.train(for_training)
    # Its x86 quantizer fails on the graph of a non-strict export.
    exported = torch.export.export(model.train(for_training), (batches[0],), strict=True).module()
    quantizer = x86.X86InductorQuantizer().set_global(
        x86.get_default_x86_inductor_quantization_config(is_qat=for_training)
    )
    prepared = (quantize_pt2e.prepare_qat_pt2e if for_training else quantize_pt2e.prepare_pt2e)(
        exported, quantizer
    )
    run_on(prepared, batches)
    return prepared if for_training else quantize_pt2e.convert_pt2e(prepared)


def seconds_of(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def main(job: str, tool: str, device: str) -> float:
    torch.manual_seed(0)
    model = torchvision.models.resnet50().to(device).eval()
    batches = [torch.randn(8, 3, 224, 224, device=device) for _ in range(32 if job == "calibrate" else 1)]
    if job == "calibrate":
        return seconds_of(lambda: quantized(tool, model, batches, for_training=False))
    module = quantized(tool, model, batches, for_training=True)
    optimizer = torch.optim.SGD(module.parameters(), 1e-4, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(batches[0]), torch.arange(8, device=device)).backward()
        optimizer.step()

    return statistics.median([seconds_of(step) for _ in range(7 if device == "cpu" else 40)][2:])


if __name__ == "__main__":
    print(json.dumps({"seconds": main(*sys.argv[1:])}))
