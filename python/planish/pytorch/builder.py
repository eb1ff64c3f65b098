"""Writes ONNX nodes for the table of ATen operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import torch
from torch import nn

from .graph import Graph, Node, onnx_dtype

END = 2**63 - 1


@dataclass(frozen=True)
class Value:
    """A tensor of the graph, with the fake one that export saw in its place.

    A size that is only known at run time is an int64 tensor of one element, whose `meta` is a SymInt.
    """

    name: str
    meta: Any

    @property
    def shape(self) -> Any:
        return self.meta.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.meta.dtype if isinstance(self.meta, torch.Tensor) else torch.int64

    @property
    def ndim(self) -> int:
        return len(self.shape)


Operand = Any
"""A Value, a constant tensor, a number, or the name of a tensor that a rule has just made."""

RULES: dict[str, Callable[..., Any]] = {}
Rule = TypeVar("Rule", bound=Callable[..., Any])


def rule(*operators: str) -> Callable[[Rule], Rule]:
    """Registers the translation of ATen operators, for all their overloads and in-place forms.

    It gets the builder, then the arguments as the schema has them, and returns an operand or a list of them.
    """

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


class Decompose(Exception):
    """The rule does not cover these arguments, which PyTorch's decomposition of the operator may."""


class Refused(Exception):
    """Says what about the operator at hand has no counterpart in ONNX."""


def fixed(sizes: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in sizes)


class Builder:
    def __init__(self) -> None:
        self.graph = Graph()
        self.path = ""
        """Of the module whose code is being translated."""
        self.result: Any = None
        """What export saw as the result of the operator that is being translated."""
        self.from_inputs: set[str] = set()
        """The tensors that depend on the values of the model's inputs."""
        self.tensor_names: dict[int, str] = {}
        """Of the model's parameters and buffers, by id."""
        self.names: set[str] = set()
        self._counts: dict[str, int] = {}

    def refuse(self, what: str) -> NoReturn:
        raise Refused(what)

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self.names:
            self._counts[wanted] = self._counts.get(wanted, 1) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self.names.add(name)
        return name

    def _own(self, suffix: str) -> str:
        return self.unique(f"{self.path}/{suffix}" if self.path else suffix)

    def constant(self, tensor: torch.Tensor, variable: bool = False) -> str:
        # Any other tensor may yet be changed in place by the code that is being translated.
        known = self.tensor_names.get(id(tensor))
        name = known or self._own("constant")
        self.graph.constants[name] = tensor if known else tensor.detach().clone()
        if variable:
            self.graph.variables.add(name)
        return name

    def name(self, operand: Operand, dtype: torch.dtype | None = None) -> str:
        """As an input of a node. Numbers become `dtype`, and so do tensors if it is given."""
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, torch.Tensor):
            return self.constant(operand.to(dtype or operand.dtype))
        if not isinstance(operand, Value):
            return self.constant(torch.tensor(operand, dtype=dtype))
        name = (
            operand.name
            if isinstance(operand.meta, torch.Tensor)
            else self.op("Squeeze", operand.name, self.integers([0]))
        )
        return (
            name
            if dtype in (None, operand.dtype)
            else self.op("Cast", name, to=onnx_dtype(dtype or operand.dtype))
        )

    def integers(self, numbers: Sequence[Operand]) -> str:
        """A list of sizes, some of which may be Values or names."""
        if fixed(numbers):
            return self.constant(torch.tensor(list(numbers), dtype=torch.int64))
        parts = [self.integers([n]) if isinstance(n, int) else str(getattr(n, "name", n)) for n in numbers]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def size(self, x: Operand, axis: int) -> int | str:
        size = x.shape[axis]
        return (
            size if isinstance(size, int) else self.op("Shape", x, start=axis % x.ndim, end=axis % x.ndim + 1)
        )

    def sizes(self, x: Operand) -> list[int | str]:
        return [self.size(x, axis) for axis in range(x.ndim)]

    def node(self, op: str, inputs: Sequence[Operand], count: int, attributes: dict[str, Any]) -> Node:
        names = [self.name(operand) for operand in inputs]
        while names and not names[-1]:
            names.pop()
        name = self._own(op)
        given = {key: value for key, value in attributes.items() if value is not None}
        node = Node(name, op, names, [f"{name}:{index}" for index in range(count)], given)
        self.graph.nodes.append(node)
        if op != "Shape" and self.from_inputs.intersection(names):
            self.from_inputs.update(node.outputs)
        return node

    def op(self, op: str, /, *inputs: Operand, **attributes: Any) -> str:
        return self.node(op, inputs, 1, attributes).outputs[0]

    def math(self, op: str, /, *inputs: Operand, **attributes: Any) -> str:
        """With every input in the type of the result."""
        return self.op(op, *(self.name(operand, self.result.dtype) for operand in inputs), **attributes)

    def reshape(self, x: Operand, sizes: Sequence[Operand]) -> str:
        free = [axis for axis, size in enumerate(sizes) if not isinstance(size, int) or size < 0]
        if len(free) == 1 and 0 not in sizes:
            sizes = [-1 if axis in free else size for axis, size in enumerate(sizes)]
        return self.op("Reshape", x, self.integers(sizes), allowzero=1 if 0 in sizes else None)

    def slice(self, x: Operand, axis: int, start: Operand, end: Operand, step: int = 1) -> str:
        return self.op("Slice", x, *(self.integers([number]) for number in (start, end, axis, step)))

    def in_training_only(self, x: Operand, module: nn.Module) -> str:
        """A node that hands `x` on, but stands for `module`. Its rate is a variable, so it stays until
        export.
        """
        node = self.node("Dropout", [x, self.constant(torch.tensor(0.5), variable=True)], 1, {})
        self.graph.origins[node.name] = module
        return node.outputs[0]
