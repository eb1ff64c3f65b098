"""ONNX's operators that make, move and pick elements, in PyTorch."""

import functools
import operator
from typing import Any

import torch
from torch.nn import functional as torch_functional

from . import functional
from .graph import Node
from .scope import Scope, Sizes, rule

_OPEN_END = 2**31 - 1


def _axis(s: Scope, node: Node, default: int = 0) -> int:
    return int(node.attributes.get("axis", default)) % len(s.shape(node))


def _computed_sizes(s: Scope, node: Node) -> Sizes | None:
    return None if s.constant(node, 0) is not None else s.sizes(node, 0)


@rule("Identity")
def identity(s: Scope, node: Node) -> Any:
    return _computed_sizes(s, node) or s.tensor(node, 0)


@rule("Shape")
def shape(s: Scope, node: Node) -> Sizes:
    axes = range(len(s.shape(node)))[node.attributes.get("start", 0) : node.attributes.get("end")]
    return Sizes([s.size_of(node, axis) for axis in axes])


@rule("Reshape")
def reshape(s: Scope, node: Node) -> Any:
    target = s.integers(node, 1)
    if (sizes := _computed_sizes(s, node)) and len(target) < 2:
        return Sizes(sizes.items, not target)
    copies = [isinstance(size, int) and size == 0 and not node.attributes.get("allowzero") for size in target]
    return s.tensor(node, 0).reshape(
        [s.size_of(node, axis) if copies[axis] else size for axis, size in enumerate(target)]
    )


@rule("Flatten")
def flatten(s: Scope, node: Node) -> Any:
    axis, rank = node.attributes.get("axis", 1), len(s.shape(node))
    if axis == 1 and rank > 1:
        return s.call(torch.flatten, s.tensor(node, 0), 1)
    rows = functools.reduce(operator.mul, (s.size_of(node, before) for before in range(rank)[:axis]), 1)
    return s.tensor(node, 0).reshape([rows, -1])


@rule("Squeeze")
def squeeze(s: Scope, node: Node) -> Any:
    if sizes := _computed_sizes(s, node):
        return Sizes(sizes.items, len(sizes.items) == 1)
    if not node.has_input(1):
        return s.tensor(node, 0).squeeze()
    axes = sorted((axis % len(s.shape(node)) for axis in s.fixed_integers(node, 1)), reverse=True)
    return functools.reduce(lambda x, axis: x.squeeze(axis), axes, s.tensor(node, 0))


@rule("Unsqueeze")
def unsqueeze(s: Scope, node: Node) -> Any:
    axes = s.fixed_integers(node, 1)
    rank = len(s.shape(node)) + len(axes)
    if (sizes := _computed_sizes(s, node)) and rank == 1:
        return Sizes(sizes.items)
    return functools.reduce(
        lambda x, axis: x.unsqueeze(axis), sorted(axis % rank for axis in axes), s.tensor(node, 0)
    )


@rule("Transpose")
def transpose(s: Scope, node: Node) -> Any:
    return s.tensor(node, 0).permute(node.attributes.get("perm") or list(range(len(s.shape(node))))[::-1])


@rule("Concat")
def concat(s: Scope, node: Node) -> Any:
    if parts := s.all_sizes(node):
        return Sizes([item for part in parts for item in part.items])
    return s.call(
        torch.cat, [s.tensor(node, index) for index in range(len(node.inputs))], node.attributes["axis"]
    )


@rule("Split")
def split(s: Scope, node: Node) -> Any:
    axis, count = _axis(s, node), len(node.outputs)
    parts = s.call(
        torch.split,
        s.tensor(node, 0),
        s.integers(node, 1) or (s.size_of(node, axis) + count - 1) // count,
        axis,
    )
    return tuple(parts[index] for index in range(count))


@rule("Slice")
def take_slice(s: Scope, node: Node) -> Any:
    starts, ends = s.integers(node, 1), s.integers(node, 2)
    steps = s.fixed_integers(node, 4, [1] * len(starts))
    if sizes := _computed_sizes(s, node):
        return Sizes(sizes.items[s.fixed_integers(node, 1)[0] : s.fixed_integers(node, 2)[0] : steps[0]])
    x = s.tensor(node, 0)
    ranges = [slice(None)] * len(s.shape(node))
    for start, end, axis, step in zip(
        starts, ends, s.fixed_integers(node, 3, range(len(starts))), steps, strict=True
    ):
        if step < 0:
            x = s.call(functional.reversed_slice, x, axis % len(ranges), start, end, step)
        else:
            ranges[axis] = slice(start, None if isinstance(end, int) and end >= _OPEN_END else end, step)
    return x[tuple(ranges)]


@rule("Gather")
def gather(s: Scope, node: Node) -> Any:
    positions = s.sizes(node, 1)
    if (sizes := _computed_sizes(s, node)) and positions:
        return Sizes([sizes.items[position] for position in s.fixed_integers(node, 1)], positions.is_scalar)
    if positions and positions.is_scalar:
        return s.tensor(node, 0).select(_axis(s, node), positions.items[0])
    table = s.constant(node, 0)
    if (origin := s.graph.origins.get(node.name)) and isinstance(table, torch.nn.Parameter):
        embedding = torch.nn.Embedding(*table.shape, padding_idx=origin.padding_idx, device="meta")  # type: ignore[arg-type,misc]
        embedding.weight = table
        name = s.add("embedding", embedding, node)
        s.bind(node, 0, f"{name}.weight")
        s.record.origins[node.name] = s.prefix + name
        return s.run(name, s.tensor(node, 1))
    return s.call(functional.gather, s.tensor(node, 0), _axis(s, node), s.tensor(node, 1))


@rule("GatherElements")
def gather_elements(s: Scope, node: Node) -> Any:
    return s.call(functional.gather_elements, s.tensor(node, 0), _axis(s, node), s.tensor(node, 1))


@rule("Expand")
def expand(s: Scope, node: Node) -> Any:
    return s.call(functional.expand, s.tensor(node, 0), s.integers(node, 1))


@rule("Tile")
def tile(s: Scope, node: Node) -> Any:
    return s.tensor(node, 0).repeat(s.integers(node, 1))


@rule("ConstantOfShape")
def filled(s: Scope, node: Node) -> Any:
    value = node.attributes.get("value", torch.zeros(1))
    return s.call(torch.full, s.integers(node, 0), value.item(), dtype=value.dtype, device=s.device())


@rule("Range")
def arange(s: Scope, node: Node) -> Any:
    bounds = [s.operand(node, index) for index in range(3)]
    return s.call(torch.arange, *bounds, dtype=s.graph.types[node.inputs[0]].dtype, device=s.device())


def padded(s: Scope, x: Any, pads: list[Any], mode: str = "constant", value: float | None = None) -> Any:
    """`pads` are in ONNX's order, for the last axes."""
    pairs = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
    return s.call(
        torch_functional.pad, x, [amount for pair in reversed(pairs) for amount in pair], mode, value
    )


@rule("Pad")
def pad(s: Scope, node: Node) -> Any:
    rank, given = len(s.shape(node)), s.integers(node, 1)
    axes = [axis % rank for axis in s.fixed_integers(node, 3, range(rank))]
    amounts = {axis: (given[index], given[index + len(axes)]) for index, axis in enumerate(axes)}
    first = min(
        (axis for axis, pair in amounts.items() if any(not isinstance(n, int) or n for n in pair)),
        default=rank - 1,
    )
    mode = {"edge": "replicate", "wrap": "circular"}.get(
        node.attributes.get("mode", ""), node.attributes.get("mode", "constant")
    )
    value = s.constant(node, 2)
    if node.has_input(2) and value is None:
        s.refuse(node, "its value is only known at run time")
    # The other modes of PyTorch take all the spatial axes at once.
    span = range(first if mode == "constant" else min(first, 2), rank)
    pads = [amounts.get(axis, (0, 0))[side] for side in (0, 1) for axis in span]
    return padded(
        s, s.tensor(node, 0), pads, mode, value.item() if value is not None and mode == "constant" else None
    )


@rule("DepthToSpace")
def depth_to_space(s: Scope, node: Node) -> Any:
    x, block = s.tensor(node, 0), node.attributes["blocksize"]
    if node.attributes.get("mode", "DCR") == "DCR":
        x = s.call(torch.channel_shuffle, x, block * block)
    return s.call(torch.pixel_shuffle, x, block)


@rule("SpaceToDepth")
def space_to_depth(s: Scope, node: Node) -> Any:
    moved = s.call(torch.pixel_unshuffle, s.tensor(node, 0), node.attributes["blocksize"])
    return s.call(torch.channel_shuffle, moved, s.size_of(node, 1))
