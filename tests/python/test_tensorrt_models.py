"""Where whole networks get their Q/DQ for TensorRT, layer by layer, as modules and as ONNX files."""

import re

import numpy as np
import onnx
import onnxsim
import planish
import pytest
import torch
import torchvision
from command_support import error, report, run
from planish.quantize import QuantConfig, quantize
from planish.tensorrt import TENSORRT_PATTERNS
from torch.fx.passes.shape_prop import ShapeProp
from torch_support import images, loop_over, randomized

pytestmark = pytest.mark.usefixtures("workspace")

# A letter for each layer in the graph's order: Conv, Depthwise, Linear, Matrix product of activations, Add of
# two activations, Pool and Norm. A capital reads integers; an Add does so on one side alone.
PLACEMENTS = {
    "resnet50": r"C((CCCCA)(CCCA){2})((CCCCA)(CCCA){3})((CCCCA)(CCCA){5})((CCCCA)(CCCA){2})P[CL]",
    "convnext_tiny": r"Cn(dnLLa){3}nC(dnLLa){3}nC(dnLLa){9}nC(dnLLa){3}pnL",
    "vit_b_16": r"C(nLmmLanLLa){12}nL",
}
MODELS = ["resnet50", *(pytest.param(name, marks=pytest.mark.families) for name in list(PLACEMENTS)[1:])]


def placement(path):
    graph = onnx.load(path).graph
    makers = {name: node for node in graph.node for name in node.output}
    computed = {graph.input[0].name}
    letters = ""
    for node in graph.node:
        if node.op_type == "Shape" or computed.isdisjoint(node.input):
            continue
        computed.update(node.output)
        signals = [name for name in node.input if name in computed]
        dequantized = [
            name for name in node.input if name in makers and makers[name].op_type == "DequantizeLinear"
        ]
        grouped = any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute)
        letter = {
            "Conv": "d" if grouped else "c",
            "Gemm": "l",
            "MatMul": "lm"[len(signals) > 1],
            "Add": "a" * (len(signals) > 1),
            "GlobalAveragePool": "p",
            "LayerNormalization": "n",
        }.get(node.op_type, "")
        assert len(dequantized) in (0, 2 if letter in ("c", "l") else len(letter)), node.name
        letters += letter.upper() if dequantized else letter
    return letters


def assert_passes_check(path, version):
    findings = report("check", path, "--target", "tensorrt", "--target-version", version)["findings"]
    assert [finding for finding in findings if finding["severity"] == "error"] == []


@pytest.mark.parametrize("name", MODELS)
def test_the_placement_survives_export_and_onnxsim(name):
    model, x = randomized(torchvision.models.get_model(name)).eval(), images(1, 224)
    traced = planish.symbolic_trace(model)
    ShapeProp(traced).propagate(x)
    fused = planish.transform(traced, patterns=TENSORRT_PATTERNS).model
    module = quantize(fused, (x,), config=QuantConfig(recovery="none"), forward_loop=loop_over(x)).eval()
    torch.onnx.export(module, (x,), "raw.onnx", opset_version=20, input_names=["x"], dynamo=False)
    simplified, agrees = onnxsim.simplify(onnx.load("raw.onnx"))
    assert agrees
    onnx.save(simplified, "simple.onnx")
    assert re.fullmatch(PLACEMENTS[name], placement("simple.onnx"))
    assert_passes_check("simple.onnx", "10.3")
    assert error(run("simple.onnx", x=x.numpy()), module(x).detach().numpy()) < 0.1
    for version in ("8.6", "11"):
        planish.export(module, "own.onnx", x, target_version=version)
        assert re.fullmatch(PLACEMENTS[name], placement("own.onnx"))
        assert_passes_check("own.onnx", version)


@pytest.mark.parametrize("name", MODELS)
def test_an_onnx_file_gets_the_same_placement(name):
    planish.export(torchvision.models.get_model(name).eval(), "model.onnx", images(1, 224))
    np.save("x.npy", images(2, 224).numpy())
    planish.onnx.quantize("model.onnx", "int8.onnx", calib="x.npy", target="tensorrt", recovery="none")
    assert re.fullmatch(PLACEMENTS[name], placement("int8.onnx"))
