"""The graph modules that Planish returns."""

import copy
import dataclasses
import operator
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import fx, nn

from .._core import Error
from .calling import Inputs, Outputs
from .graph import Graph

FORMAT_VERSION = 1


@dataclass(frozen=True)
class _Reference:
    name: str


def _restore(version: int, kind: Any, name: str, rows: list[Any], state: dict[str, Any]) -> Any:
    if version != FORMAT_VERSION:
        raise Error(f"this module was saved in format {version}, by a later Planish; upgrade to load it")
    graph = fx.Graph()
    nodes: dict[str, fx.Node] = {}
    for node_name, op, target, arguments in rows:
        args, kwargs = fx.node.map_aggregate(
            arguments, lambda a: nodes[a.name] if isinstance(a, _Reference) else a
        )
        nodes[node_name] = graph.create_node(op, target, args, kwargs, node_name)
    module = kind(nn.Module(), fx.Graph(), name)
    module.__dict__.update(state)
    module.graph = graph
    return module


class _Portable(fx.GraphModule):
    """A plain GraphModule is copied and loaded by tracing it again, which loses its attributes."""

    def __reduce__(self) -> tuple[Any, ...]:
        refer: Any = lambda node: _Reference(node.name)  # noqa: E731
        rows = [
            (
                node.name,
                node.op,
                node.target,
                fx.map_arg((node.args, node.kwargs), refer),
            )
            for node in self.graph.nodes
        ]
        state = {
            key: value for key, value in self.__dict__.items() if key not in ("_graph", "_compiled_call_impl")
        }
        return _restore, (FORMAT_VERSION, type(self).__base__, type(self).__name__, rows, state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _restore(*copy.deepcopy(self.__reduce__()[1], memo))


class FusedModule(_Portable):
    """Operators that the target runs as one kernel. The name of its class says which."""


@dataclass
class Record:
    """What the core needs of a raised module, besides its tensors."""

    graph: Graph
    """Its operands are the paths of the module's tensors, where it has them."""
    tensors: dict[str, bool]
    """By path: whether training changes it."""
    origins: dict[str, str]
    """The paths of the graph's `origins`."""
    places: dict[str, list[str]]
    """By the path of a child: the nodes that it computes."""
    target: str = ""
    options: dict[str, Any] | None = None
    """What it was quantized with."""
    stubs: dict[str, str] = field(default_factory=dict)
    weight_quantizers: dict[str, str] = field(default_factory=dict)
    decisions: list[tuple[str, str, str]] = field(default_factory=list)
    structure: list[Any] = field(default_factory=list)


class RaisedModule(_Portable):
    """A graph of the core as a module that trains."""

    inputs: Inputs
    outputs: Outputs
    record: Record
    frozen_norms: set[str]
    """The paths of the BatchNorm modules that stay in eval mode."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for path in getattr(self, "frozen_norms", ()):
            self.get_submodule(path).eval()
        return self

    @property
    def layers(self) -> list[tuple[str, str, str]]:
        """Of a quantized module: the name, precision and reason of each layer."""
        return self.record.decisions

    def structure(self) -> list[Any]:
        """All that the record relies on: the code, and the type, settings and hooks of each child."""
        origins = set(self.record.origins.values())

        def describe(path: str, module: Any) -> Any:
            if isinstance(module, fx.GraphModule):
                return module.code
            if path in origins and isinstance(module, nn.modules.batchnorm._BatchNorm):
                return module.eps
            if path in origins and isinstance(module, nn.modules.dropout._DropoutNd | nn.Identity):
                return None
            return type(module).__name__, module.extra_repr()

        return [
            (
                path,
                describe(path, module),
                len(module._forward_hooks) + len(module._forward_pre_hooks),
                [parameter.dtype for parameter in module.parameters(recurse=False)],
            )
            for path, module in self.named_modules()
        ]

    def is_as_recorded(self) -> bool:
        """False once the user has edited its graph, hooked or converted a child, or replaced one."""
        return self.structure() == self.record.structure

    def current_graph(self) -> Graph:
        """The recorded graph with the module's tensors as they are now, not copies of them."""
        record = self.record
        graph = dataclasses.replace(
            record.graph, constants=dict(record.graph.constants), variables=set(record.graph.variables)
        )
        names: dict[str, str] = {}
        first_paths: dict[int, str] = {}
        for path, trains in record.tensors.items():
            tensor: torch.Tensor = operator.attrgetter(path)(self)
            names[path] = name = first_paths.setdefault(id(tensor), path)
            graph.constants[name] = tensor
            graph.device = tensor.device
            owner, _, leaf = path.rpartition(".")
            if trains and not (owner in self.frozen_norms and leaf.startswith("running_")):
                graph.variables.add(name)
        graph.nodes = [
            node.with_inputs([names.get(name, name) for name in node.inputs]) for node in graph.nodes
        ]
        graph.origins = {name: self.get_submodule(path) for name, path in record.origins.items()}
        return graph
