"""The core's graph as plain data, whose constants are PyTorch tensors."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from .. import _core

OPSET = 20
# By their numbers in ONNX.
DTYPES = {
    1: torch.float32,
    2: torch.uint8,
    3: torch.int8,
    5: torch.int16,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
    10: torch.float16,
    11: torch.float64,
    16: torch.bfloat16,
}


class UnsupportedError(_core.Error):
    """A model has something that Planish cannot translate between PyTorch and ONNX."""


def onnx_dtype(dtype: torch.dtype) -> int:
    for number, known in DTYPES.items():
        if known == dtype:
            return number
    raise UnsupportedError(f"tensors of {dtype} are not supported")


def to_core(tensor: torch.Tensor) -> _core.Tensor:
    """Shares the elements if they are on the CPU and contiguous."""
    flat = tensor.detach().cpu().contiguous().reshape(-1)
    # One element, or none, may have any stride.
    elements = flat.as_strided(flat.shape, [1]).view(torch.uint8)
    return _core.Tensor(onnx_dtype(tensor.dtype), list(tensor.shape), elements.numpy())


def from_core(tensor: _core.Tensor) -> torch.Tensor:
    if tensor.dtype not in DTYPES:
        raise UnsupportedError(f"PyTorch has no counterpart of ONNX's element type {tensor.dtype}")
    copy = torch.empty(tensor.shape, dtype=DTYPES[tensor.dtype])
    copy.reshape(-1).view(torch.uint8).numpy()[:] = tensor.bytes
    return copy


def map_tensors(attributes: dict[str, Any], kind: type, convert: Any) -> dict[str, Any]:
    return {name: convert(value) if isinstance(value, kind) else value for name, value in attributes.items()}


class Type(NamedTuple):
    """Each is None where it is not known. A free size is a name."""

    dtype: torch.dtype | None
    shape: list[int | str] | None


@dataclass
class Node:
    """An ONNX node. Its name is the path of the module that it came from, a slash, and its operator."""

    name: str
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    group: str = ""

    def has_input(self, index: int) -> bool:
        return index < len(self.inputs) and bool(self.inputs[index])

    def with_inputs(self, inputs: list[str]) -> "Node":
        return dataclasses.replace(self, inputs=inputs)


def module_path(node_name: str) -> str:
    return node_name.partition("/")[0]


@dataclass
class Graph:
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    types: dict[str, Type] = field(default_factory=dict)
    constants: dict[str, torch.Tensor] = field(default_factory=dict)
    variables: set[str] = field(default_factory=set)
    """The constants that training changes. These are the very tensors of a module."""
    origins: dict[str, nn.Module] = field(default_factory=dict)
    """By node name: a BatchNorm's module, and what a Dropout node stands for."""
    opset: int = OPSET
    metadata: dict[str, str] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def to_core(self) -> _core.Model:
        sources: list[_core.ValueParts] = []
        for name in self.inputs:
            dtype, shape = self.types[name]
            sources.append((name, onnx_dtype(dtype) if dtype else 0, shape, None, False))
        for name, tensor in self.constants.items():
            shared = to_core(tensor)
            sources.append((name, shared.dtype, [*shared.shape], shared, name in self.variables))
        nodes = [
            (n.name, n.op, n.inputs, n.outputs, map_tensors(n.attributes, torch.Tensor, to_core), n.group)
            for n in self.nodes
        ]
        return _core.Model(sources, nodes, self.outputs, self.opset, self.metadata)

    def in_eval_mode(self) -> list[int]:
        """A hash of how each output is computed, whatever the names and the Dropout nodes."""
        known = {name: hash(name) for name in self.inputs}
        for name, tensor in self.constants.items():
            is_own = isinstance(tensor, nn.Parameter)
            known[name] = hash(name if is_own else (tensor.shape, to_core(tensor).bytes.tobytes()))
        for node in self.nodes:
            operands = tuple(known.get(name, 0) for name in node.inputs)
            for index, name in enumerate(node.outputs):
                formula = (node.op, repr(node.attributes), operands, index)
                known[name] = operands[0] if node.op == "Dropout" else hash(formula)
        return [known[name] for name in self.outputs]

    def updated(self, model: _core.Model, changed: Collection[str] = ()) -> "Graph":
        """The graph of a model that the core made from this one. Changed variables change in place."""
        graph = Graph(model.inputs, model.outputs, origins=self.origins, device=self.device)
        graph.opset, graph.metadata = model.opset, model.metadata
        for name, op, inputs, outputs, attributes, group in model.nodes:
            graph.nodes.append(
                Node(name, op, inputs, outputs, map_tensors(attributes, _core.Tensor, from_core), group)
            )
        for name, dtype, shape, tensor, is_variable in model.values:
            graph.types[name] = Type(DTYPES.get(dtype), shape)
            if tensor is None:
                continue
            if is_variable:
                graph.variables.add(name)
            if name in self.variables:
                graph.constants[name] = self.constants[name]
                if name in changed:
                    graph.constants[name].detach().copy_(from_core(tensor))
            elif is_variable:
                graph.constants[name] = nn.Parameter(from_core(tensor).to(self.device))
            else:
                graph.constants[name] = from_core(tensor)
        return graph
