"""ATen's operators that make, move and pick elements, in ONNX."""

import functools
from typing import Any

import torch

from .builder import END, RULES, Builder, Decompose, Operand, Value, fixed, rule
from .functional import Detach


@rule("clone", "contiguous", "alias", "lift_fresh_copy", "lift_fresh", "view_of")
def same(b: Builder, x: Operand, *_: Any, **__: Any) -> Operand:
    return x


@rule("detach")
def detach(b: Builder, x: Operand) -> Operand:
    return b.in_training_only(x, Detach()) if x.dtype.is_floating_point else x


@rule("sym_size")
def size(b: Builder, x: Operand, axis: int) -> Operand:
    return b.size(x, axis)


@rule("sym_numel")
def count(b: Builder, x: Operand) -> str:
    return functools.reduce(
        lambda product, size: b.op("Mul", product, b.integers([size])), b.sizes(x), b.integers([1])
    )


def _to_result_shape(b: Builder, x: Operand, sizes: list[Operand]) -> str:
    """Export has worked out more of the sizes than the code gave."""
    return b.reshape(
        x,
        [
            known if isinstance(known, int) else given
            for known, given in zip(b.result.shape, sizes, strict=True)
        ],
    )


@rule("view", "reshape", "_unsafe_view")
def reshape(b: Builder, x: Operand, sizes: Any) -> str:
    if isinstance(sizes, torch.dtype):
        b.refuse("it reads the bits of one type as another")
    return _to_result_shape(b, x, sizes)


@rule("view_as", "reshape_as")
def reshape_as(b: Builder, x: Operand, other: Operand) -> str:
    return _to_result_shape(b, x, b.sizes(other))


@rule("flatten")
def flatten(b: Builder, x: Operand, first: int, last: int) -> str:
    first, last = (first % x.ndim, last % x.ndim) if x.ndim else (0, 0)
    if first == 1 and last == x.ndim - 1:
        return b.op("Flatten", x)
    return _to_result_shape(b, x, [*b.sizes(x)[:first], -1, *b.sizes(x)[last + 1 :]])


@rule("unflatten")
def unflatten(b: Builder, x: Operand, axis: int, sizes: list[Operand]) -> str:
    return _to_result_shape(b, x, [*b.sizes(x)[: axis % x.ndim], *sizes, *b.sizes(x)[axis % x.ndim + 1 :]])


@rule("squeeze")
def squeeze(b: Builder, x: Operand, dims: Any = None) -> Operand:
    listed = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = [dim % x.ndim for dim in listed if x.ndim and fixed([x.shape[dim]]) and x.shape[dim] == 1]
    return b.op("Squeeze", x, b.integers(axes)) if axes else x


@rule("unsqueeze")
def unsqueeze(b: Builder, x: Operand, axis: int) -> str:
    return b.op("Unsqueeze", x, b.integers([axis % (x.ndim + 1)]))


@rule("permute")
def permute(b: Builder, x: Operand, order: list[int]) -> Operand:
    return b.op("Transpose", x, perm=[axis % x.ndim for axis in order]) if x.ndim > 1 else x


@rule("transpose", "t", "mT", "swapaxes")
def transpose(b: Builder, x: Operand, first: Any = -2, second: int = -1) -> Operand:
    order = list(range(x.ndim))
    if isinstance(first, list):
        order = first
    elif x.ndim > 1:
        order[first], order[second] = order[second], order[first]
    return permute(b, x, order)


@rule("expand", "broadcast_to")
def expand(b: Builder, x: Operand, sizes: list[Operand], **_: Any) -> str:
    return b.op("Expand", x, b.integers([1 if size == -1 else size for size in sizes]))


@rule("expand_as")
def expand_as(b: Builder, x: Operand, other: Operand) -> str:
    return expand(b, x, b.sizes(other))


@rule("broadcast_in_dim")
def broadcast_in_dim(b: Builder, x: Operand, sizes: list[Operand], kept: list[int]) -> str:
    added = [axis for axis in range(len(sizes)) if axis not in kept]
    return expand(b, b.op("Unsqueeze", x, b.integers(added)) if added else x, sizes)


@rule("copy")
def copy(b: Builder, target: Operand, source: Operand, *_: Any) -> str:
    return expand(b, b.name(source, target.dtype), b.sizes(target))


@rule("repeat")
def repeat(b: Builder, x: Operand, counts: list[Operand]) -> str:
    added = list(range(len(counts) - x.ndim))
    return b.op("Tile", b.op("Unsqueeze", x, b.integers(added)) if added else x, b.integers(counts))


@rule("cat", "concat", "concatenate")
def cat(b: Builder, parts: list[Operand], axis: int) -> str:
    return b.math(
        "Concat", *(part for part in parts if part.ndim == b.result.ndim), axis=axis % b.result.ndim
    )


@rule("stack")
def stack(b: Builder, parts: list[Operand], axis: int) -> str:
    axis %= b.result.ndim
    return b.op(
        "Concat",
        *(b.op("Unsqueeze", b.name(part, b.result.dtype), b.integers([axis])) for part in parts),
        axis=axis,
    )


@rule("split", "split_with_sizes", "chunk", "tensor_split", "unsafe_split")
def split(b: Builder, x: Operand, _parts: Any, axis: int) -> list[str]:
    sizes = [part.shape[axis] for part in b.result]
    if not fixed(sizes):
        b.refuse("it splits along a free axis")
    return b.node("Split", [x, b.integers(sizes)], len(sizes), {"axis": axis % x.ndim}).outputs


@rule("select")
def select(b: Builder, x: Operand, axis: int, index: Operand) -> str:
    return b.op("Gather", x, index, axis=axis % x.ndim)


@rule("unbind")
def unbind(b: Builder, x: Operand, axis: int) -> list[str]:
    return [select(b, x, axis, index) for index in range(len(b.result))]


@rule("slice")
def take_slice(b: Builder, x: Operand, axis: int, start: Operand, end: Operand, step: int) -> Operand:
    if not start and end in (None, END) and step == 1:
        return x
    return b.slice(x, axis % x.ndim, start or 0, END if end is None else end, step)


@rule("slice_scatter")
def slice_scatter(
    b: Builder, x: Operand, part: Operand, axis: int, start: Operand, end: Operand, step: int
) -> str:
    if step != 1:
        raise Decompose
    return b.op(
        "Concat",
        b.slice(x, axis, 0, start or 0),
        b.name(part, x.dtype),
        b.slice(x, axis, END if end is None else end, END),
        axis=axis,
    )


@rule("select_scatter")
def select_scatter(b: Builder, x: Operand, part: Operand, axis: int, index: int) -> str:
    return slice_scatter(b, x, unsqueeze(b, part, axis), axis, index, index + 1 or END, 1)


@rule("flip")
def flip(b: Builder, x: Operand, axes: list[int]) -> Operand:
    return functools.reduce(lambda flipped, axis: b.slice(flipped, axis, -1, -END, -1), axes, x)


@rule("roll")
def roll(b: Builder, x: Operand, shifts: list[int], axes: list[int]) -> Operand:
    if not axes or not fixed([x.shape[axis] for axis in axes]):
        raise Decompose
    rolled = x
    for shift, axis in zip(shifts, axes, strict=True):
        cut = -shift % x.shape[axis]
        if cut:
            rolled = b.op("Concat", b.slice(rolled, axis, cut, END), b.slice(rolled, axis, 0, cut), axis=axis)
    return rolled


@rule("index_select")
def index_select(b: Builder, x: Operand, axis: int, indices: Operand) -> str:
    return b.op("Gather", x, indices if indices.ndim else b.reshape(indices, [1]), axis=axis % x.ndim)


@rule("index", "_unsafe_index")
def index(b: Builder, x: Operand, indices: list[Operand]) -> str:
    axes = [axis for axis, positions in enumerate(indices) if positions is not None]
    if any(indices[axis].dtype in (torch.bool, torch.uint8) for axis in axes):
        b.refuse("a mask makes the size of its result depend on the data")
    if len(axes) == 1:
        return b.op("Gather", x, indices[axes[0]], axis=axes[0])
    # The indexed axes become one, and the indices one position along it.
    sizes = b.sizes(x)
    position = b.name(0)
    for axis in axes:
        extent = b.op("Squeeze", b.integers([sizes[axis]]), b.integers([0]))
        position = b.op(
            "Add", b.op("Mul", position, extent), b.op("Mod", b.name(indices[axis], torch.int64), extent)
        )
    place = axes[0] if axes == list(range(axes[0], axes[-1] + 1)) else 0
    others = [axis for axis in range(x.ndim) if axis not in axes]
    joined = functools.reduce(
        lambda product, axis: b.op("Mul", product, b.integers([sizes[axis]])), axes, b.integers([1])
    )
    target = [*(sizes[axis] for axis in others[:place]), joined, *(sizes[axis] for axis in others[place:])]
    moved = permute(b, x, [*others[:place], *axes, *others[place:]])
    return b.op("Gather", b.op("Reshape", moved, b.integers(target)), position, axis=place)


@rule("gather")
def gather(b: Builder, x: Operand, axis: int, indices: Operand, **_: Any) -> str:
    return b.op("GatherElements", x, indices, axis=axis % x.ndim)


@rule("pad")
def pad(b: Builder, x: Operand, amounts: list[Operand], mode: str, value: float | None = None) -> Operand:
    if all(amount == 0 for amount in amounts):
        return x
    rest = [0] * (x.ndim - len(amounts) // 2)
    pads = b.integers([*rest, *amounts[-2::-2], *rest, *amounts[::-2]])
    onnx_mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return b.op("Pad", x, pads, b.name(value, x.dtype) if value else None, mode=onnx_mode)


RULES["constant_pad_nd"] = lambda b, x, amounts, value: pad(b, x, amounts, "constant", value)
for _rank in "123":
    RULES[f"reflection_pad{_rank}d"] = functools.partial(pad, mode="reflect")
    RULES[f"replication_pad{_rank}d"] = functools.partial(pad, mode="replicate")


@rule("pixel_shuffle")
def pixel_shuffle(b: Builder, x: Operand, factor: int) -> str:
    if x.ndim != 4:
        raise Decompose
    return b.op("DepthToSpace", x, blocksize=factor, mode="CRD")


RULES["tril"] = lambda b, x, diagonal: b.op("Trilu", x, diagonal, upper=0)
RULES["triu"] = lambda b, x, diagonal: b.op("Trilu", x, diagonal, upper=1)


def _filled(b: Builder, sizes: list[Operand], value: Operand) -> Operand:
    if not fixed(sizes) or isinstance(value, Value):
        return b.op("Expand", b.name(value, b.result.dtype), b.integers(sizes))
    return torch.full(sizes, value, dtype=b.result.dtype, device=b.result.device)


for _name, _value in {"zeros": 0, "ones": 1, "empty": 0}.items():
    RULES[_name] = lambda b, sizes, value=_value, **_: _filled(b, sizes, value)
    RULES[f"new_{_name}"] = lambda b, x, sizes, value=_value, **_: _filled(b, sizes, value)
    RULES[f"{_name}_like"] = lambda b, x, value=_value, **_: _filled(b, b.sizes(x), value)
RULES["zero"] = RULES["zeros_like"]
RULES["full"] = lambda b, sizes, value, **_: _filled(b, sizes, value)
RULES["new_full"] = lambda b, x, sizes, value, **_: _filled(b, sizes, value)
RULES["full_like"] = RULES["fill"] = lambda b, x, value, **_: _filled(b, b.sizes(x), value)
RULES["scalar_tensor"] = lambda b, value, **_: b.name(value, b.result.dtype)


@rule("arange")
def arange(b: Builder, *bounds: Operand, **_: Any) -> str:
    return b.math("Range", *[*([0] if len(bounds) == 1 else []), *bounds, 1][:3])
