"""Gives either exporter's nodes names such as `layer1.0.conv1/Conv`, and drops its debugging data."""

import ast
import itertools
from collections import Counter
from collections.abc import Iterator

import onnx

_WRAPPER = "wrapped"
# The second is PyTorch's stand-in for nodes that no module made.
_ROOTS = (_WRAPPER, "_empty_nn_module_stack_from_metadata_hook")


def tidy(model: onnx.ModelProto) -> None:
    graphs = list(_graphs(model.graph))
    kept = {"", *(port.name for port in (*model.graph.input, *model.graph.output))}
    taken = set(kept)
    repeats: Counter[str] = Counter()
    renamed: dict[str, str] = {}

    def unique(name: str) -> str:
        candidate = name
        while candidate in taken:
            repeats[name] += 1
            candidate = f"{name}_{repeats[name]}"
        taken.add(candidate)
        return candidate

    def rename(old: str, new: str) -> None:
        if old not in kept and old not in renamed:
            renamed[old] = unique(new)

    for graph in graphs:
        for weight in graph.initializer:
            rename(weight.name, weight.name.removeprefix(f"{_WRAPPER}."))
        for node in graph.node:
            path = _module_path(node)
            node.name = unique(f"{path}/{node.op_type}" if path else node.op_type)
            for index, output in enumerate(node.output):
                rename(output, f"{node.name}:{index}")

    for graph in graphs:
        # Planish infers shapes itself, and the exporters' guesses can contradict a free size.
        del graph.value_info[:]
        del graph.metadata_props[:]
        for value in itertools.chain(graph.input, graph.output, graph.initializer):
            value.name = renamed.get(value.name, value.name)
            del value.metadata_props[:]
        for node in graph.node:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]
    # Stack traces are among these, with the paths of the machine that exported.
    for node in (node for body in (*graphs, *model.functions) for node in body.node):
        del node.metadata_props[:]
        node.ClearField("doc_string")


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _module_path(node: onnx.NodeProto) -> str:
    recorded = [entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"]
    if recorded:
        # Whole paths from the root down, and then the operator's own name.
        parts = ["", *ast.literal_eval(recorded[0])[:-1]][-1:]
    else:
        # The tracer writes /layer1/layer1.0/conv1/Conv, repeating a container's name for its items.
        scopes = node.name.split("/")[1:-1]
        parts = [
            scope for scope, inner in itertools.pairwise([*scopes, ""]) if not inner.startswith(f"{scope}.")
        ]
    path = ".".join(parts)
    return "" if path in _ROOTS else path.removeprefix(f"{_WRAPPER}.")
