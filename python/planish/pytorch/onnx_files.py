"""Gives the graph of an ONNX file the parameters and the calling convention of a module."""

import keyword
import re
from os import PathLike

import torch
from torch import nn

from .. import _core
from .calling import Inputs, Outputs
from .capture import Captured
from .graph import OPSET, Graph, Node, UnsupportedError

# The operands that hold what was trained, where they are float constants of more than one element.
_TRAINED_OPERANDS = {
    **dict.fromkeys(
        [
            "Conv",
            "ConvTranspose",
            "Gemm",
            "LayerNormalization",
            "InstanceNormalization",
            "GroupNormalization",
            "BatchNormalization",
        ],
        (1, 2),
    ),
    "MatMul": (0, 1),
    "PRelu": (1,),
    "Gather": (0,),
}
# After a layer, these are its bias and its scale. Elsewhere they may be a mask or the input's normalization.
_AFTER_LAYERS = ("Add", "Mul")


def _mark_variables(graph: Graph) -> None:
    makers = {output: node.op for node in graph.nodes for output in node.outputs}
    for node in graph.nodes:
        operands = [
            node.inputs[index] for index in _TRAINED_OPERANDS.get(node.op, ()) if node.has_input(index)
        ]
        if node.op in _AFTER_LAYERS:
            follows = any(
                makers.get(name) in ("Conv", "ConvTranspose", "Gemm", "MatMul", "Add") for name in node.inputs
            )
            operands = [
                name
                for name in node.inputs
                if follows and name in graph.constants and graph.constants[name].squeeze().dim() == 1
            ]
        for name in operands:
            tensor = graph.constants.get(name)
            if tensor is not None and tensor.is_floating_point() and name not in graph.variables:
                graph.constants[name] = nn.Parameter(tensor)
                graph.variables.add(name)
        if node.op == "BatchNormalization":
            graph.variables.update(graph.constants.keys() & node.inputs[3:])


def _store_as_linear(graph: Graph) -> None:
    """nn.Linear holds the transpose of a MatMul's weights."""
    turned: dict[str, str] = {}
    nodes = []
    uses = [name for node in graph.nodes for name in node.inputs[:1] + node.inputs[2:]]
    for node in graph.nodes:
        name = node.inputs[1] if node.op in ("MatMul", "Gemm") and not node.attributes.get("transB") else ""
        if name in graph.variables and graph.constants[name].dim() == 2 and name not in uses:
            if name not in turned:
                turned[name] = f"{name}/transposed"
                graph.constants[turned[name]] = nn.Parameter(graph.constants[name].detach().t().contiguous())
                graph.variables.add(turned[name])
            node.inputs[1] = turned[name]
            if node.op == "Gemm":
                node.attributes["transB"] = 1
            else:
                node.inputs[1] = f"{node.name}/weights:0"
                nodes.append(
                    Node(
                        f"{node.name}/weights",
                        "Transpose",
                        [turned[name]],
                        [node.inputs[1]],
                        {"perm": [1, 0]},
                    )
                )
        nodes.append(node)
    graph.nodes = nodes


def load_onnx(path: str | PathLike[str]) -> Captured:
    model = _core.Model.load(path, OPSET)
    # Spelled-out operators and constant arithmetic first, while nothing is held as a variable.
    _core.transform_trainable(model, _core.target_patterns("onnxruntime")[0], [], set())
    if model.opset < OPSET:
        raise UnsupportedError(
            f"'{path}' cannot be converted from opset {model.opset} to {OPSET}; export it in a later one"
        )
    graph = Graph().updated(model)
    for node in graph.nodes:
        if node.op in ("If", "Loop", "Scan") or "." in node.op:
            raise UnsupportedError(
                f"cannot raise {node.op} in node '{node.name}' to PyTorch: it is control flow or no "
                "standard operator; use the ONNX commands, which take any model"
            )
    _mark_variables(graph)
    _store_as_linear(graph)

    arguments = {}
    for name in graph.inputs:
        dtype, shape = graph.types[name]
        if dtype is None or shape is None:
            raise UnsupportedError(f"input '{name}' of '{path}' is no tensor of a known rank")
        argument = re.sub(r"\W|^(?=\d)", "_", name)
        while argument in arguments or keyword.iskeyword(argument):
            argument += "_"
        sizes = [size if isinstance(size, int) else 32 if axis else 1 for axis, size in enumerate(shape)]
        arguments[argument] = torch.empty(sizes, dtype=dtype, device="meta")
    inputs = Inputs(arguments, by_keyword=False)
    inputs.ports = [
        port._replace(name=name, shape=graph.types[name].shape or [])
        for port, name in zip(inputs.ports, graph.inputs, strict=True)
    ]
    results = tuple(torch.empty(0) for _ in graph.outputs)
    return Captured(graph, inputs, Outputs(results if len(results) > 1 else results[0]), training=False)
