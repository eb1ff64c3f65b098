"""Raises Conv, ConvTranspose, Gemm and MatMul as PyTorch's layers, with the nodes that those take in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .functional import run_layer
from .graph import Node
from .onnx_layers import batch_norm_module, explicit_pads
from .onnx_shapes import padded
from .quantizers import WeightFakeQuantize
from .scope import Scope

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass
class Weighted:
    node: Node
    transpose: Node | None = None
    """Makes a MatMul's weights from those that nn.Linear holds."""
    adder: Node | None = None
    """Gives a MatMul its bias."""
    norm: Node | None = None
    """A BatchNorm that is folded in before the weights are rounded."""
    quantizer: Callable[[int], WeightFakeQuantize] | None = None
    """Made from the axis of the output channels."""

    def nodes(self) -> list[Node]:
        """The last gives the result."""
        return [node for node in (self.transpose, self.node, self.adder, self.norm) if node]


def _convolution(s: Scope, node: Node, x: Any) -> tuple[nn.Module, Any, list[slice]]:
    """The module, its input, and what is cut off its result."""
    shape: Any = s.shape(node, 1)
    rank, given = len(shape) - 2, node.attributes
    if not all(isinstance(size, int) for size in shape) or rank > 3 or "output_shape" in given:
        s.refuse(
            node,
            "its weights' shape is not fixed, it has over three spatial axes, or it gives an output shape",
        )
    pads, groups = explicit_pads(s, node, shape[2:]), given.get("group", 1)
    is_even = pads[:rank] == pads[rank:]
    options = {
        "kernel_size": tuple(shape[2:]),
        "stride": tuple(given.get("strides", [1] * rank)),
        "padding": tuple(pads[:rank]) if is_even else 0,
        "dilation": tuple(given.get("dilations", [1] * rank)),
        "groups": groups,
        "device": "meta",
    }
    if node.op == "Conv":
        return (
            getattr(nn, f"Conv{rank}d")(shape[1] * groups, shape[0], **options),
            x if is_even else padded(s, x, pads),
            [],
        )
    layer = getattr(nn, f"ConvTranspose{rank}d")(
        shape[0], shape[1] * groups, output_padding=tuple(given.get("output_padding", [0] * rank)), **options
    )
    return (
        layer,
        x,
        []
        if is_even
        else [slice(before, -after or None) for before, after in zip(pads, pads[rank:], strict=False)],
    )


def _product(s: Scope, node: Node) -> Any:
    """One that is no Linear."""
    x, y = (s.tensor(node, index) for index in (0, 1))
    x, y = (
        operand.t() if node.attributes.get(key) else operand
        for operand, key in [(x, "transA"), (y, "transB")]
    )
    product = s.call(torch.matmul, x, y)
    if node.attributes.get("alpha", 1) != 1:
        product = product * node.attributes["alpha"]
    return product + s.tensor(node, 2) * node.attributes.get("beta", 1) if node.has_input(2) else product


def is_linear(s: Scope, node: Node) -> bool:
    shape = s.graph.types[node.inputs[1]].shape or []
    is_plain = (
        not node.attributes.get("transA")
        and node.attributes.get("alpha", 1) == node.attributes.get("beta", 1) == 1
    )
    return is_plain and len(shape) == 2 and all(isinstance(size, int) for size in shape)


def raise_weighted(s: Scope, parts: Weighted) -> Any:
    node = parts.node
    is_convolution = node.op.startswith("Conv")
    is_as_stored = is_convolution or parts.transpose is not None or node.attributes.get("transB")
    if not is_convolution and not (is_linear(s, node) and (is_as_stored or parts.quantizer or parts.adder)):
        return _product(s, node)
    x, crop = s.tensor(node, 0), list[slice]()
    if is_convolution:
        layer, x, crop = _convolution(s, node, x)
    else:
        sizes: Any = s.shape(node, 1)[:: -1 if node.attributes.get("transB") else 1]
        layer = nn.Linear(sizes[0], sizes[1], device="meta")
    name = s.add(
        "conv" if is_convolution else "linear",
        layer,
        *(part for part in parts.nodes() if part is not parts.norm),
    )

    weight_operand = (parts.transpose, 0) if parts.transpose else (node, 1)
    bias_operand = (parts.adder, int(parts.adder.inputs[0] == node.outputs[0])) if parts.adder else (node, 2)
    computed = {}
    for attribute, (reader, index) in [("weight", weight_operand), ("bias", bias_operand)]:
        turned = attribute == "weight" and not is_as_stored
        setattr(layer, attribute, None if turned else s.parameter(reader, index))
        if getattr(layer, attribute) is not None:
            s.bind(reader, index, f"{name}.{attribute}")
        elif reader.has_input(index):
            computed[attribute] = s.tensor(reader, index).t() if turned else s.tensor(reader, index)
    if parts.quantizer:
        quantizer = s.add("weight_quant", parts.quantizer(int(node.op == "ConvTranspose")), node)
        s.record.weight_quantizers[node.name] = s.prefix + quantizer
        computed["quantizer"] = s.attribute(quantizer)
    if parts.norm:
        computed["norm"] = s.attribute(batch_norm_module(s, parts.norm))
    result = s.call(run_layer, s.attribute(name), x, **computed) if computed else s.run(name, x)
    return result[(..., *crop)] if crop else result
