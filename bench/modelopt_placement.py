"""Lists where Planish and nvidia-modelopt put Q/DQ for TensorRT, by the layer that reads each."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import planish

_MODELOPT = """
import sys, numpy
from modelopt.onnx.quantization import quantize
quantize(sys.argv[1], calibration_data=numpy.load(sys.argv[2]), calibration_method="max",
         calibration_eps=["cpu"], output_path=sys.argv[3], log_level="ERROR")
"""


def _kind(node: onnx.NodeProto, has_weights: bool) -> str:
    if any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute):
        return "depthwise Conv"
    return "MatMul of activations" if node.op_type == "MatMul" and not has_weights else str(node.op_type)


def quantized_reads(path: Path) -> Counter[str]:
    """How many activations each kind of layer reads through a DQ."""
    graph = onnx.load(path).graph
    computed = {graph.input[0].name}
    dequantized = set()
    reads: Counter[str] = Counter()
    for node in graph.node:
        if computed.isdisjoint(node.input):
            continue
        computed.update(node.output)
        if node.op_type == "DequantizeLinear":
            dequantized.update(node.output)
        elif node.op_type != "Shape" and (count := len(dequantized.intersection(node.input))):
            reads[_kind(node, node.input[-1] not in computed)] += count
    return reads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="ONNX files that take images of 224 x 224")
    for model in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as temporary:
            samples, ours, theirs = (Path(temporary, name) for name in ("x.npy", "ours.onnx", "theirs.onnx"))
            # Placement does not depend on the samples.
            np.save(samples, np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32))
            planish.onnx.quantize(model, ours, calib=samples, target="tensorrt", recovery="none")
            subprocess.run(
                [sys.executable, "-c", _MODELOPT, model, samples, theirs], check=True, stdout=sys.stderr
            )
            print(
                json.dumps(
                    {
                        "model": model.name,
                        "planish": quantized_reads(ours),
                        "modelopt": quantized_reads(theirs),
                    }
                )
            )


if __name__ == "__main__":
    main()
