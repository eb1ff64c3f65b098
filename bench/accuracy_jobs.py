"""The peers' quantizers and the scoring for accuracy.py, one to a process.

Usage: accuracy_jobs.py JOB ARGUMENT...
"""

import contextlib
import io
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime_jobs import Result, Samples


def has_transformer_layers(model: str) -> bool:
    return any(node.op_type == "MatMul" for node in onnx.load(model).graph.node)


def sums_saturate() -> bool:
    flags = Path("/proc/cpuinfo").read_text()
    return "sse2" in flags and "vnni" not in flags


def by_onnxruntime(model: str, samples: str, name: str, setting: str, output: str) -> Result:
    """Quantize only the layers with weights, and let matrix products write floats, for the least error."""
    shared = {"per_channel": True, "reduce_range": sums_saturate()}
    if setting == "dynamic":
        if not has_transformer_layers(model):
            return {"fits": False}
        quantization.quantize_dynamic(
            model, output, op_types_to_quantize=["Conv", "MatMul", "Gemm"], **shared
        )
        return {"fits": True}
    methods = quantization.CalibrationMethod
    quantization.quantize_static(
        model,
        output,
        Samples(samples, name),
        op_types_to_quantize=["Conv", "MatMul", "Gemm", "Relu", "Clip"],
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=methods.Percentile if setting == "percentile" else methods.MinMax,
        extra_options={
            "CalibStridedMinMax": 8,
            "CalibTensorRangeSymmetric": False,
            "MatMulConstBOnly": True,
            "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"],
        },
        **shared,
    )
    return {"fits": True}


def by_nncf(model: str, samples: str, name: str, setting: str, output: str) -> Result:
    # Turns its telemetry off.
    os.environ["NNCF_CI"] = "1"
    import nncf

    transformer = has_transformer_layers(model)
    if setting == ("mixed" if transformer else "transformer"):
        return {"fits": False}
    feeds = list(Samples(samples, name).feeds)
    overflow = nncf.OverflowFix.ENABLE if sums_saturate() else nncf.OverflowFix.DISABLE
    try:
        quantized = nncf.quantize(
            onnx.load(model),
            nncf.Dataset(feeds),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(feeds),
            fast_bias_correction=setting != "full-bias-correction",
            model_type=nncf.ModelType.TRANSFORMER if transformer else None,
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow),
        )
    except Exception as error:
        print(f"NNCF failed at the setting {setting}: {error}", file=sys.stderr)
        return {"fits": False}
    onnx.save(quantized, output)
    return {"fits": True}


def log_softmax(path: str) -> Any:
    logits = np.load(path).astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def image_paths(images: Path) -> list[Path]:
    """A folder's or a list's images, in the order in which Planish reads them."""
    if images.is_dir():
        return sorted(images.glob("*/[!.]*"))
    return [Path(line) for line in images.read_text().splitlines()]


def score(model: str, images: str, reference: str, found: str) -> Result:
    metadata = {entry.key: entry.value for entry in onnx.load(model).metadata_props}
    ids = json.loads(metadata["planish.classes"])["ids"]
    labels = np.array([ids.index(path.parent.name) for path in image_paths(Path(images))])
    p, q = log_softmax(reference), log_softmax(found)
    lost = 100.0 * (p.argmax(1) == labels) - 100.0 * (q.argmax(1) == labels)
    return {
        "kl": (np.exp(p) * (p - q)).sum(1).mean(),
        "agreement": 100 * (p.argmax(1) == q.argmax(1)).mean(),
        "drop": lost.mean(),
        "margin": 1.96 * lost.std(ddof=1) / np.sqrt(len(lost)),
    }


if __name__ == "__main__":
    jobs: dict[str, Any] = {"onnxruntime": by_onnxruntime, "nncf": by_nncf, "score": score}
    with contextlib.redirect_stdout(io.StringIO()):
        printed = jobs[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(printed), file=sys.__stdout__)
