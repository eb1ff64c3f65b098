"""Makes a module that is only going to calibrate quicker on the CPU."""

import operator
from typing import Any

import torch
from torch import fx, nn

from .functional import folded
from .modules import FusedModule, RaisedModule


class _ConvNorm(nn.Module):
    """In eval mode it is one convolution, in the layout that the CPU's kernels have."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d | None) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm
        self.made_from: list[tuple[int, int]] = []
        self.operands: Any = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.norm and self.norm.training:
            normalized: torch.Tensor = self.norm(self.conv(x))
            return normalized
        state = [(tensor.data_ptr(), tensor._version) for tensor in [*self.parameters(), *self.buffers()]]
        if state != self.made_from:
            weight, bias = self.conv.weight, self.conv.bias
            kernel, shift = folded(self.norm, weight, bias, 0) if self.norm else (weight, bias)
            self.made_from, self.operands = (
                state,
                (kernel.contiguous(memory_format=torch.channels_last), shift),
            )
        result: torch.Tensor = self.conv._conv_forward(x, *self.operands)
        return result


def _add_to(own: torch.Tensor, other: Any) -> torch.Tensor:
    return own.add_(other) if getattr(other, "shape", None) == own.shape else own + other


def _hasten_group(group: FusedModule) -> None:
    def child(node: fx.Node) -> Any:
        return group.get_submodule(str(node.target)) if node.op == "call_module" else None

    def only_user(node: fx.Node) -> fx.Node:
        """The node itself if it has several."""
        return next(iter(node.users)) if len(node.users) == 1 else node

    for node in [node for node in group.graph.nodes if isinstance(child(node), nn.Conv2d)]:
        after = only_user(node)
        norm = child(after) if isinstance(child(after), nn.BatchNorm2d) else None
        group.add_module(f"quick_{node.name}", _ConvNorm(child(node), norm))
        node.target = f"quick_{node.name}"
        if norm:
            after.replace_all_uses_with(node)
            group.graph.erase_node(after)
        # Nothing else reads the convolution's result, so what follows may work in place.
        after = only_user(node)
        if after.target is operator.add:
            after.target, after.args = _add_to, (node, after.args[after.args[0] is node])
            after = only_user(after)
        if isinstance(child(after), nn.ReLU):
            child(after).inplace = True
    group.recompile()


def hasten(module: RaisedModule) -> None:
    """The module can no longer be trained by gradients, or exported."""
    for group in module.children():
        if isinstance(group, FusedModule):
            _hasten_group(group)
    # The module that was raised before shares its `outputs`, so this is a node and no hook.
    [call] = module.graph.find_nodes(op="call_module", target="outputs")
    with module.graph.inserting_before(call):
        call.args = tuple(module.graph.call_method("contiguous", (result,)) for result in call.args)
    module.recompile()
