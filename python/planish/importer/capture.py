"""PyTorch's two ONNX exporters, behind one signature."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch

from .model import Form, Model, Tensors
from .output import Staging

OPSET = 20


class Positional(torch.nn.Module):
    """A model as the exporters want it: tensors in, a tuple of tensors out."""

    def __init__(self, model: Model, inputs: Sequence[str]) -> None:
        super().__init__()
        self.wrapped = model.module
        self.call = model.call
        self.inputs = inputs
        # The flag alone: a loaded program refuses eval(), and tracing restores this module's mode on all.
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.call(self.wrapped, dict(zip(self.inputs, tensors, strict=True))).values())


def _arguments(model: Model, form: Form, outputs: Tensors) -> dict[str, Any]:
    example = form.feeds[0]
    return {
        "model": Positional(model, list(example)),
        "args": tuple(example.values()),
        "input_names": list(example),
        "output_names": list(outputs),
        "opset_version": OPSET,
    }


def trace(model: Model, form: Form, outputs: Tensors, staging: Staging) -> onnx.ModelProto:
    """The quicker exporter, with the plainer graph. It may fix a free size without saying so."""
    try:
        # Constant folding is also what would fold BatchNorm away.
        torch.onnx.export(
            **_arguments(model, form, outputs),
            f=str(staging.model),
            dynamo=False,
            dynamic_axes=form.free,
            do_constant_folding=False,
        )
    except OSError:
        with staging.writing():
            raise
    return onnx.load(staging.model, format="protobuf")


def compile_graph(model: Model, form: Form, outputs: Tensors, staging: Staging) -> onnx.ModelProto:
    """The exporter built on torch.export, which follows sizes symbolically."""
    program = torch.onnx.export(
        **_arguments(model, form, outputs),
        dynamo=True,
        dynamic_shapes=(tuple(form.free[name] for name in form.feeds[0]),),
        optimize=False,
        verbose=False,
    )
    assert program is not None
    proto: onnx.ModelProto = program.model_proto
    return proto


Exporter = Callable[[Model, Form, Tensors, Staging], onnx.ModelProto]
