"""One graph module while it is being written: the raised module itself, or one of its fused children."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import fx, nn

from .graph import Graph, Node, UnsupportedError, module_path
from .modules import Record

Proxy = Any
RULES: dict[str, Callable[["Scope", Node], Any]] = {}
_REMEDY = "export that module as other operators, or use the ONNX commands, which take any model"


def rule(*operators: str) -> Callable[[Any], Any]:
    """Registers how ONNX operators are raised. The function returns a proxy, Sizes, or a tuple of them."""

    def register(function: Any) -> Any:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


@dataclass
class Sizes:
    """Integers that come from shapes. They stay Python's, so that the module can be traced and exported
    again.
    """

    items: list[Any]
    is_scalar: bool = False


class Scope:
    def __init__(self, graph: Graph, record: Record, prefix: str = "") -> None:
        self.graph = graph
        self.record = record
        self.prefix = prefix
        self.root = nn.Module()
        self.code = fx.Graph()
        self.tracer = fx.proxy.GraphAppendingTracer(self.code)
        self.values: dict[str, Any] = {}
        self.operands: dict[tuple[str, int], str] = {}
        """The path of the tensor that a node reads, by the node's name and the operand's position."""
        self.frozen_norms: set[str] = set()
        self._held: dict[int, str] = {}

    def refuse(self, node: Node, reason: str) -> NoReturn:
        place = (
            f"module '{module_path(node.name)}'"
            if module_path(node.name) not in ("", node.name)
            else f"node '{node.name}'"
        )
        raise UnsupportedError(f"cannot raise {node.op} in {place} to PyTorch: {reason}; {_REMEDY}")

    def placeholder(self, name: str) -> Proxy:
        return fx.Proxy(self.code.placeholder(name), self.tracer)

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_function", function, args, kwargs)

    def attribute(self, name: str) -> Proxy:
        return self.tracer.create_proxy("get_attr", name, (), {})

    def run(self, name: str, *args: Any) -> Proxy:
        return self.tracer.create_proxy("call_module", name, args, {})

    def _free_name(self, wanted: str, numbered: bool, own: str = "") -> str:
        """A tensor's path becomes its name in the recorded graph, so that may be no other value's."""
        names = (f"{wanted}_{number}" if number or numbered else wanted for number in range(1 << 30))
        return next(
            name
            for name in names
            if not hasattr(self.root, name)
            and not hasattr(fx.GraphModule, name)
            and (own in ("", self.prefix + name) or self.prefix + name not in self.graph.types)
        )

    def add(self, role: str, module: nn.Module, *nodes: Node) -> str:
        """Names a child after its role in a fused module, and after its class outside."""
        if id(module) not in self._held:
            self._held[id(module)] = self._free_name(
                role if self.prefix else type(module).__name__, not self.prefix
            )
            self.root.add_module(self._held[id(module)], module)
        name = self._held[id(module)]
        self.record.places.setdefault(self.prefix + name, []).extend(node.name for node in nodes)
        return name

    def apply(self, role: str, module: nn.Module, node: Node) -> Proxy:
        """Makes `module` a child, and calls it on the node's first input."""
        return self.run(self.add(role, module, node), self.tensor(node, 0))

    def constant(self, node: Node, index: int) -> torch.Tensor | None:
        return self.graph.constants.get(node.inputs[index]) if node.has_input(index) else None

    def is_variable(self, node: Node, index: int) -> bool:
        return node.has_input(index) and node.inputs[index] in self.graph.variables

    def bind(self, node: Node, index: int, path: str) -> None:
        """From now on, the tensor at `path` is the truth about this operand."""
        self.operands[node.name, index] = self.prefix + path
        self.record.tensors[self.prefix + path] = self.is_variable(node, index)

    def parameter(self, node: Node, index: int) -> nn.Parameter | None:
        """A constant operand as a layer holds it."""
        tensor = self.constant(node, index)
        if tensor is None or isinstance(tensor, nn.Parameter):
            return tensor
        return nn.Parameter(tensor.to(self.graph.device), requires_grad=False)

    def tensor(self, node: Node, index: int) -> Proxy:
        if not node.has_input(index):
            return None
        name = node.inputs[index]
        constant = self.graph.constants.get(name)
        if constant is None:
            value = self.values[name]
            if not isinstance(value, Sizes):
                return value
            return self.call(
                torch.tensor, value.items[0] if value.is_scalar else value.items, device=self.device()
            )
        if id(constant) not in self._held:
            wanted = re.sub(r"\W|^(?=\d)", "_", name) if isinstance(constant, nn.Parameter) else "constant"
            self._held[id(constant)] = held = self._free_name(wanted, wanted == "constant", name)
            if isinstance(constant, nn.Parameter):
                self.root.register_parameter(held, constant)
            else:
                self.root.register_buffer(held, constant.to(self.graph.device))
        self.bind(node, index, self._held[id(constant)])
        return self.attribute(self._held[id(constant)])

    def device(self) -> Proxy:
        return next(value for value in self.values.values() if isinstance(value, fx.Proxy)).device

    def number(self, node: Node, index: int) -> Any:
        """A Python number for an operand that is one; else None."""
        constant = self.constant(node, index)
        if constant is not None:
            return constant.item() if constant.dim() == 0 and not self.is_variable(node, index) else None
        value = self.values.get(node.inputs[index]) if node.has_input(index) else None
        return value.items[0] if isinstance(value, Sizes) and value.is_scalar else None

    def operand(self, node: Node, index: int) -> Any:
        number = self.number(node, index)
        return self.tensor(node, index) if number is None else number

    def sizes(self, node: Node, index: int) -> Sizes | None:
        """For an operand that is a short list of integers, constant or from shapes."""
        constant = self.constant(node, index)
        if constant is None:
            value = self.values.get(node.inputs[index]) if node.has_input(index) else None
            return value if isinstance(value, Sizes) else None
        is_list = (
            constant.dtype in (torch.int32, torch.int64) and constant.dim() < 2 and constant.numel() <= 64
        )
        return Sizes(constant.flatten().tolist(), constant.dim() == 0) if is_list else None

    def all_sizes(self, node: Node, indices: Sequence[int] | None = None) -> list[Sizes] | None:
        found = [
            self.sizes(node, index) for index in (range(len(node.inputs)) if indices is None else indices)
        ]
        return None if None in found else [sizes for sizes in found if sizes is not None]

    def integers(self, node: Node, index: int, default: Any = None) -> Any:
        if not node.has_input(index):
            return default
        if (sizes := self.sizes(node, index)) is not None:
            return sizes.items
        length = self.graph.types[node.inputs[index]].shape
        if length is None or len(length) != 1 or not isinstance(length[0], int):
            self.refuse(node, f"the length of '{node.inputs[index]}' is not known")
        listed = self.tensor(node, index).tolist()
        return [listed[position] for position in range(length[0])]

    def fixed_integers(self, node: Node, index: int, default: Any = None) -> Any:
        numbers = self.integers(node, index, default)
        if numbers is not None and not all(isinstance(number, int) for number in numbers):
            self.refuse(node, f"'{node.inputs[index]}' is only known at run time")
        return numbers

    def shape(self, node: Node, index: int = 0) -> list[int | str]:
        shape = self.graph.types[node.inputs[index]].shape
        if shape is None:
            self.refuse(node, f"the rank of '{node.inputs[index]}' is not known")
        return shape

    def size_of(self, node: Node, axis: int) -> Any:
        size = self.shape(node)[axis]
        return size if isinstance(size, int) else self.tensor(node, 0).size(axis)
