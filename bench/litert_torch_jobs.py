"""litert-torch and its quantizer, as their manuals use them, for litert.py. Runs in the peer's environment.

Usage: litert_torch_jobs.py JOB ARGUMENT...
Imports are late, so that a job is not timed for libraries that it does not use.
"""

import os
import sys
from typing import Any

import numpy as np


def load(source: str, layout: str) -> Any:
    library, _, name = source.partition(":")
    if library not in ("timm", "hf"):
        sys.exit("needs a timm: or hf: source")
    import litert_torch  # type: ignore[import-not-found]
    import torch

    module: Any
    if library == "timm":
        import timm

        module = timm.create_model(name, pretrained=True, exportable=True)
    else:
        import transformers

        class Logits(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.network = transformers.AutoModelForImageClassification.from_pretrained(name)

            def forward(self, image: torch.Tensor) -> Any:
                return self.network(image).logits

        module = Logits()
    if layout == "nhwc":
        module = litert_torch.to_channel_last_io(module, args=[0])
    return module.eval()


def convert(source: str, layout: str, samples: str, output: str) -> None:
    module = load(source, layout)
    import litert_torch
    import torch

    example = torch.tensor(np.load(samples, mmap_mode="r")[:1])
    litert_torch.convert(module, (example,)).export(output)


def pt2e(source: str, layout: str, samples: str, kind: str, output: str) -> None:
    module = load(source, layout)
    import litert_torch
    import torch
    from litert_torch.quantize import pt2e_quantizer, quant_config  # type: ignore[import-not-found]
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    rows = torch.from_numpy(np.load(samples)).split(1)
    config = pt2e_quantizer.get_symmetric_quantization_config(
        is_per_channel=True, is_dynamic=kind == "dynamic"
    )
    quantizer = pt2e_quantizer.PT2EQuantizer().set_global(config)
    module = prepare_pt2e(torch.export.export(module, rows[:1]).module(), quantizer)
    with torch.no_grad():
        # Dynamic quantization observes only the weights.
        for row in rows[:1] if kind == "dynamic" else rows:
            module(row)
    module = convert_pt2e(module, fold_quantize=False)
    settings = quant_config.QuantConfig(pt2e_quantizer=quantizer)
    litert_torch.convert(module, rows[:1], quant_config=settings).export(output)


def quantize(model: str, samples: str, kind: str, output: str) -> None:
    """Two kinds are its recipes, "dynamic" and "static". "selective" and "profiled" vary them, in turn."""
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_quantizer import calibrator, quantizer, recipe  # type: ignore[import-not-found]

    job = quantizer.Quantizer(model)
    dynamic = kind in ("dynamic", "selective")
    job.load_quantization_recipe(recipe.dynamic_wi8_afp32() if dynamic else recipe.static_wi8_ai8())
    if kind == "selective":
        # XNNPACK has no dynamic depthwise convolution, and the built-in one is slower than float.
        job.update_quantization_recipe(".*", "DEPTHWISE_CONV_2D", algorithm_key="no_quantize")
    ranges = None
    if job.need_calibration:
        [(key, signature)] = Interpreter(model).get_signature_list().items()  # type: ignore[no-untyped-call]
        feeds = [{signature["inputs"][0]: row[None]} for row in np.load(samples)]
        # Its default is 16 threads, whatever the machine has.
        options: dict[str, Any] = {"num_threads": len(os.sched_getaffinity(0))}
        if kind == "profiled":
            options["mode"] = calibrator.CalibrationMode.CALIBRATION_PROFILER_BASED
        ranges = job.calibrate({key: feeds}, **options)
    job.quantize(ranges).export_model(output)


if __name__ == "__main__":
    jobs: dict[str, Any] = {"convert": convert, "pt2e": pt2e, "quantize": quantize}
    jobs[sys.argv[1]](*sys.argv[2:])
