"""Raises a graph of the core into a module that trains, with a child for each of its groups."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx, nn

from .. import _core
from . import onnx_layers, onnx_math, onnx_shapes  # noqa: F401
from .calling import Inputs, Outputs, tensors_of
from .graph import Graph, Node
from .modules import FusedModule, RaisedModule, Record
from .quantizers import WeightFakeQuantize
from .scope import RULES, Scope, Sizes
from .weighted import WEIGHTED, Weighted, is_linear, raise_weighted

_STUB = "planish.Stub"


@dataclass
class Quantizers:
    sites: Sequence[_core.ActivationSite] = ()
    stubs: Mapping[str, nn.Module] = field(default_factory=dict)
    """By the source of each site."""
    weights: Mapping[str, Callable[[int], WeightFakeQuantize]] = field(default_factory=dict)
    norms: Mapping[str, str] = field(default_factory=dict)
    """These two by layer."""


def _with_stubs(graph: Graph, quantizers: Quantizers) -> Graph:
    """A copy with a node for each stub, which is inside a group if both its ends are."""
    readers: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for node in graph.nodes:
        for index, name in enumerate(node.inputs):
            readers[name].append((node.name, index))
    nodes = {node.name: node.with_inputs(list(node.inputs)) for node in graph.nodes}
    makers = {output: node for node in graph.nodes for output in node.outputs}
    types, outputs = dict(graph.types), list(graph.outputs)
    after: dict[str, list[Node]] = defaultdict(list)
    for site in quantizers.sites:
        # A reader may have the tensor by way of a Dropout.
        uses_by_value: dict[str, list[tuple[str, int]]] = defaultdict(
            list, {} if site.readers else {site.tensor: readers[site.tensor]}
        )
        for reader, index in site.readers:
            uses_by_value[nodes[reader].inputs[index]].append((reader, index))
        for value, uses in uses_by_value.items():
            maker = makers.get(value)
            is_inner = (
                maker is not None
                and bool(uses)
                and all(nodes[reader].group == maker.group for reader, _ in uses)
            )
            stub = Node(
                f"{value}/stub",
                _STUB,
                [value],
                [f"{value}/rounded"],
                {"source": site.source},
                maker.group if maker and is_inner else "",
            )
            types[stub.outputs[0]] = types[value]
            for reader, index in uses:
                nodes[reader].inputs[index] = stub.outputs[0]
            if not site.readers:
                outputs = [stub.outputs[0] if name == value else name for name in outputs]
            after[maker.name if maker else ""].append(stub)
    ordered = after[""] + [part for node in nodes.values() for part in (node, *after[node.name])]
    return dataclasses.replace(graph, nodes=ordered, types=types, outputs=outputs)


class _Raiser:
    def __init__(self, graph: Graph, quantizers: Quantizers) -> None:
        self.graph = _with_stubs(graph, quantizers)
        self.quantizers = quantizers
        self.record = Record(graph, {}, {}, {})
        self.makers = {output: node for node in self.graph.nodes for output in node.outputs}
        self.readers: dict[str, list[Node | None]] = defaultdict(
            list, {name: [None] for name in self.graph.outputs}
        )
        for node in self.graph.nodes:
            for name in node.inputs:
                self.readers[name].append(node)
        self.scopes = [Scope(self.graph, self.record)]

    def only_reader(self, node: Node, op: str) -> Node | None:
        """The node that alone reads the result, if it is in the same module."""
        readers = self.readers[node.outputs[0]]
        reader = readers[0] if len(readers) == 1 else None
        return reader if reader and reader.op == op and reader.group == node.group else None

    def weighted(self, s: Scope, node: Node) -> Weighted:
        parts = Weighted(node, quantizer=self.quantizers.weights.get(node.name))
        if node.op == "MatMul" and is_linear(s, node):
            maker = self.makers.get(node.inputs[1])
            if (
                maker
                and maker.op == "Transpose"
                and self.only_reader(maker, "MatMul")
                and maker.inputs[0] in self.graph.constants
            ):
                parts.transpose = maker
            adder = self.only_reader(node, "Add") if parts.transpose or parts.quantizer else None
            if adder and any(
                name in self.graph.constants and self.graph.types[name].shape == s.shape(node, 1)[1:]
                for name in adder.inputs
            ):
                parts.adder = adder
        if parts.quantizer and self.quantizers.norms.get(node.name):
            parts.norm = self.only_reader(parts.nodes()[-1], "BatchNormalization")
        return parts

    def compounds(self, s: Scope, nodes: list[Node]) -> list[tuple[list[Node], Callable[[], Any]]]:
        """Runs of nodes that one call computes."""
        found: list[tuple[list[Node], Callable[[], Any]]] = []
        for node in nodes:
            if node.op in WEIGHTED:
                parts = self.weighted(s, node)
                found.append((parts.nodes(), functools.partial(raise_weighted, s, parts)))
            elif (
                node.op == "Sigmoid"
                and (gated := self.only_reader(node, "Mul"))
                and node.inputs[0] in gated.inputs
            ):
                found.append(([node, gated], functools.partial(s.apply, "act", nn.SiLU(), node)))
        return found

    def single(self, s: Scope, node: Node) -> Any:
        if node.op == _STUB:
            source = node.attributes["source"]
            name = s.add("quant", self.quantizers.stubs[source])
            self.record.stubs[source] = s.prefix + name
            return s.run(name, s.tensor(node, 0))
        if node.op in ("QuantizeLinear", "DequantizeLinear"):
            s.refuse(node, "the model is quantized already, and only a float one can be trained")
        if node.op not in RULES:
            s.refuse(node, "Planish has no PyTorch form for this operator")
        return RULES[node.op](s, node)

    def write(self, s: Scope, nodes: list[Node]) -> None:
        """Each run of nodes, and each group, stands where its last node stood."""
        runs = self.compounds(s, [node for node in nodes if s.prefix or not node.group])
        if not s.prefix:
            groups: dict[str, list[Node]] = defaultdict(list)
            for node in nodes:
                groups[node.group].append(node)
            runs += [
                (members, functools.partial(self.fused, name, members))
                for name, members in groups.items()
                if name
            ]
        calls = {
            node.name: call if node is members[-1] else None for members, call in runs for node in members
        }
        for node in nodes:
            if call := calls.get(node.name, functools.partial(self.single, s, node)):
                result = call()
                results = result if isinstance(result, tuple) else (result,)
                if any(self.readers[name] for name in node.outputs[len(results) :] if name):
                    s.refuse(node, "only its first result has a counterpart")
                s.values.update(zip(node.outputs, results, strict=False))

    def fused(self, name: str, nodes: list[Node]) -> Any:
        outer, inner = self.scopes[0], Scope(self.graph, self.record, f"{name}.")
        self.scopes.append(inner)
        arguments: list[Any] = []

        def passed(value: Any) -> Any:
            if isinstance(value, Sizes):
                return Sizes(
                    [item if isinstance(item, int) else passed(item) for item in value.items], value.is_scalar
                )
            arguments.append(value)
            return inner.placeholder("x" if len(arguments) == 1 else f"x{len(arguments)}")

        made = {output for node in nodes for output in node.outputs}
        for value in dict.fromkeys(value for node in nodes for value in node.inputs):
            if value in outer.values and value not in made:
                inner.values[value] = passed(outer.values[value])
        self.write(inner, nodes)
        results = [
            inner.tensor(Node("", "", [output], []), 0)
            for output in nodes[-1].outputs
            if output in inner.values
        ]
        inner.code.output(results[0].node if len(results) == 1 else tuple(result.node for result in results))
        outer.root.add_module(name, FusedModule(inner.root, inner.code, name.rpartition("_")[0]))
        self.record.places[name] = [node.name for node in nodes]
        result = outer.run(name, *arguments)
        return result if len(results) == 1 else tuple(result[index] for index in range(len(results)))

    def skeleton(self) -> Graph:
        """The graph without what the module holds."""
        graph = self.record.graph
        operands = {operand: path for scope in self.scopes for operand, path in scope.operands.items()}
        nodes = [
            node.with_inputs([operands.get((node.name, i), name) for i, name in enumerate(node.inputs)])
            for node in graph.nodes
        ]
        read = {
            name
            for node in graph.nodes
            for i, name in enumerate(node.inputs)
            if (node.name, i) not in operands
        } | {*graph.outputs}
        constants = {name: tensor.detach().cpu() for name, tensor in graph.constants.items() if name in read}
        types = {name: graph.types[name] for name in graph.inputs}
        return dataclasses.replace(
            graph,
            nodes=nodes,
            types=types,
            constants=constants,
            variables=graph.variables & read,
            origins={},
            device=torch.device("cpu"),
        )

    def module(self, inputs: Inputs, outputs: Outputs, training: bool) -> RaisedModule:
        top = self.scopes[0]
        top.root.inputs, top.root.outputs = inputs, outputs
        tensors = top.run("inputs", *[top.placeholder(name) for name in inputs.names])
        top.values.update({name: tensors[index] for index, name in enumerate(self.graph.inputs)})
        self.write(top, self.graph.nodes)
        results = [top.tensor(Node("", "", [name], []), 0) for name in self.graph.outputs]
        top.code.output(top.run("outputs", *results).node)

        module = RaisedModule(top.root, top.code, "RaisedModule")
        module.record = dataclasses.replace(self.record, graph=self.skeleton())
        module.frozen_norms = {path for scope in self.scopes for path in scope.frozen_norms}
        modes = {
            path: self.graph.origins[name].training
            for name, path in self.record.origins.items()
            if name in self.graph.origins
        }
        module.train(training)
        # What the user had set to eval mode by hand.
        for path, mode in modes.items():
            if not mode:
                module.get_submodule(path).eval()
        module.record.structure = module.structure()
        return module


def raise_graph(
    graph: Graph, inputs: Inputs, outputs: Outputs, training: bool, quantizers: Quantizers | None = None
) -> RaisedModule:
    """The module holds the graph's own variables, and the modules of its `origins`."""
    return _Raiser(graph, quantizers or Quantizers()).module(inputs, outputs, training)


def eval_function(
    graph: Graph, inputs: Inputs, outputs: Outputs
) -> Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]:
    """Leaves the modules that the graph refers to in the modes that they had."""
    modes = {module: module.training for module in graph.origins.values()}
    module: fx.GraphModule = raise_graph(graph, inputs, outputs, training=False)

    @torch.no_grad()
    def run(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        result = inputs.call(module.eval(), [tensor.clone() for tensor in tensors])
        for origin, mode in modes.items():
            origin.training = mode
        return tensors_of(result)

    return run
