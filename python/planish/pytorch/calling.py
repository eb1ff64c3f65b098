"""How a module is called and what it returns, against the flat lists of tensors that a graph has."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn
from torch.jit._trace import is_tracing
from torch.utils import _pytree as pytree

from .._core import UsageError
from .graph import UnsupportedError

Examples: TypeAlias = torch.Tensor | Sequence[Any] | Mapping[str, Any]
"""One tensor, the positional arguments of a call, or its keyword arguments."""
DynamicAxes: TypeAlias = Mapping[Any, Sequence[int] | Mapping[int, str]]
"""By the name or position of an input tensor: the axes whose size is free, or a name for each of them."""

_PLAIN = (type(None), bool, int, float, str)


class Port(NamedTuple):
    """An input tensor. A free size is a name."""

    name: str
    dtype: torch.dtype
    shape: list[int | str]
    example_shape: list[int]


def _leaf_name(first: str, path: Sequence[Any]) -> str:
    keys = [getattr(key, "key", getattr(key, "name", getattr(key, "idx", ""))) for key in path]
    return re.sub(r"\W", "_", "_".join(str(part) for part in [first, *keys] if part != ""))


def _named_leaves(tree: Any, first: str, role: str) -> list[tuple[str, Any]]:
    leaves = [(_leaf_name(first, path), leaf) for path, leaf in pytree.tree_leaves_with_path(tree)]
    for name, leaf in leaves:
        if not isinstance(leaf, (torch.Tensor, *_PLAIN)):
            raise UnsupportedError(
                f"the {role} '{name}' is a {type(leaf).__name__}; wrap the model in a module whose {role}s "
                "are "
                "tensors, or tuples, lists and dicts of them"
            )
    return leaves


def _template(tree: Any) -> Any:
    """The tree with the class of tensors in the place of each one."""
    return pytree.tree_map_only(torch.Tensor, lambda _: torch.Tensor, tree)


def _filled(template: Any, tensors: Sequence[Any]) -> Any:
    remaining = iter(tensors)
    return pytree.tree_map(lambda leaf: next(remaining) if leaf is torch.Tensor else leaf, template)


def parameter_names(module: nn.Module) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def name_arguments(module: nn.Module, examples: Examples) -> dict[str, Any]:
    """In the order of the module's parameters."""
    names = parameter_names(module)
    if isinstance(examples, Mapping):
        return {name: examples[name] for name in names if name in examples} | dict(examples)
    if not isinstance(examples, torch.Tensor | tuple | list):
        raise TypeError(
            f"example_inputs must be a tensor, a tuple or a dict, not a {type(examples).__name__}"
        )
    values = [examples] if isinstance(examples, torch.Tensor) else examples
    return {
        names[index] if index < len(names) else f"input_{index}": value for index, value in enumerate(values)
    }


class Inputs(nn.Module):
    """Takes the arguments of a call apart, and refuses those that the graph was not made for."""

    def __init__(self, arguments: Mapping[str, Any], by_keyword: bool) -> None:
        super().__init__()
        self.names = list(arguments)
        self.by_keyword = by_keyword
        leaves = _named_leaves(dict(arguments), "", "input")
        self.leaf_names = [name for name, _ in leaves]
        self.template = _template(dict(arguments))
        self.ports = [
            Port(name, leaf.dtype, [*leaf.shape], [*leaf.shape])
            for name, leaf in leaves
            if isinstance(leaf, torch.Tensor)
        ]
        if not self.ports:
            raise UsageError("example_inputs holds no tensor")

    def extra_repr(self) -> str:
        return ", ".join(f"{port.name}={port.shape}" for port in self.ports)

    def tensors(self, *arguments: Any) -> list[torch.Tensor]:
        wanted, spec = pytree.tree_flatten(self.template)
        leaves = spec.flatten_up_to(dict(zip(self.names, arguments, strict=True)))
        for name, leaf, expected in zip(self.leaf_names, leaves, wanted, strict=True):
            if expected is not torch.Tensor and not is_tracing() and leaf != expected:
                raise UsageError(
                    f"'{name}' was {expected!r} when the module was captured, and cannot be {leaf!r}"
                )
        return [leaf for leaf, expected in zip(leaves, wanted, strict=True) if expected is torch.Tensor]

    def forward(self, *arguments: Any) -> list[torch.Tensor]:
        tensors = self.tensors(*arguments)
        for port, tensor in zip(self.ports, [] if is_tracing() else tensors, strict=False):
            sizes = zip(port.shape, tensor.shape, strict=False)
            if tensor.dim() != len(port.shape) or any(isinstance(a, int) and a != b for a, b in sizes):
                raise UsageError(
                    f"input '{port.name}' has the shape {list(tensor.shape)}, and the module was made for "
                    f"{port.shape}; transform it with such an example, or name the axes in dynamic_axes"
                )
        return tensors

    def call(self, function: Any, tensors: Sequence[torch.Tensor]) -> Any:
        """Calls the original as the example did."""
        arguments = _filled(self.template, tensors)
        return function(**arguments) if self.by_keyword else function(*arguments.values())

    def noise(self, device: torch.device) -> list[torch.Tensor]:
        """Seeded tensors in the example's shapes. Integers are zeros, which are valid as indices."""
        generator = torch.Generator().manual_seed(0)
        return [
            (torch.randn(port.example_shape, generator=generator) * port.dtype.is_floating_point).to(
                device, port.dtype
            )
            for port in self.ports
        ]

    def free_axes(self, dynamic_axes: DynamicAxes) -> list[dict[int, str]]:
        """For each port. A first axis without a name is the batch."""
        known = [port.name for port in self.ports]
        for name in dynamic_axes.keys() - {*known, *range(len(known))}:
            raise UsageError(f"dynamic_axes names '{name}', and the inputs are: {', '.join(known)}")
        found = []
        for position, port in enumerate(self.ports):
            given = dynamic_axes.get(port.name, dynamic_axes.get(position, ()))
            rank = len(port.shape)
            if any(not -rank <= axis < rank for axis in given):
                raise UsageError(f"input '{port.name}' has {rank} axes, and dynamic_axes gives {list(given)}")
            named = given if isinstance(given, Mapping) else {}
            unnamed = {axis: f"{port.name}_{axis % rank}" if axis % rank else "batch" for axis in given}
            found.append({axis % rank: named.get(axis, name) for axis, name in unnamed.items()})
        return found


class Outputs(nn.Module):
    """Puts a graph's results into the tuples, lists and dicts that the original returned."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        leaves = _named_leaves(result, "" if isinstance(result, Mapping) else "output", "output")
        self.template = _template(result)
        self.names = [name for name, leaf in leaves if isinstance(leaf, torch.Tensor)]

    def forward(self, *tensors: torch.Tensor) -> Any:
        return _filled(self.template, tensors)


def tensors_of(result: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def disagreement(found: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> str:
    """Empty unless the results are further apart than rounding explains."""
    shapes = [[list(tensor.shape) for tensor in results] for results in (found, expected)]
    if shapes[0] != shapes[1]:
        return f"its outputs have the shapes {shapes[0]}, not {shapes[1]}"
    for ours, theirs in zip(found, expected, strict=True):
        # Indices flip at near ties, so they say nothing.
        if not theirs.is_floating_point() or theirs.numel() == 0:
            continue
        reach = float(theirs.nan_to_num(0, 0, 0).abs().max())
        tolerance = max(1e-2, 16 * torch.finfo(theirs.dtype).eps) * reach
        if not torch.allclose(ours.cpu().float(), theirs.cpu().float(), 0, tolerance, equal_nan=True):
            error = float((ours.cpu() - theirs.cpu()).abs().max())
            return f"an output is off by {error:.3g}, where its values reach {reach:.3g}"
    return ""
