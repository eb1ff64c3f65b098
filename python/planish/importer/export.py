"""Writes a model as ONNX, and checks the file against PyTorch."""

import hashlib
import itertools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx.external_data_helper import set_external_data

from .capture import Exporter, compile_graph, trace
from .errors import ModelImportError, Unsuitable, describe
from .model import Form, Model, Tensors
from .names import tidy
from .output import Staging

# Protobuf's limit, less room for the graph itself.
SINGLE_FILE_BYTES = 2**31 - 2**26
# The largest error, as a share of an output's largest magnitude.
TOLERANCE = 1e-3


def export(model: Model, staging: Staging, on_stage: Callable[[str], object]) -> dict[str, Any]:
    """Leave in `staging` the first form and exporter's result that agrees with PyTorch."""
    exporters: list[Exporter] = [trace, compile_graph] if model.traceable else [compile_graph]
    if model.traceable:
        model.module.eval()
    reasons = []
    for form, exporter in itertools.product(model.forms, exporters):
        try:
            on_stage("Exporting")
            with torch.no_grad():
                expected = [model.call(model.module, feed) for feed in form.feeds]
            proto = exporter(model, form, expected[0], staging)
            _annotate(proto, model, form, expected)
            with staging.writing():
                _save(proto, staging)
            summary = _summarize(proto, model, form)
            del proto
            on_stage("Checking against PyTorch")
            _check(staging, form, expected)
        except ModelImportError:
            raise
        except Exception as error:
            reasons.append(describe(error))
        else:
            return summary
    raise Unsuitable("; on another attempt, ".join(list(dict.fromkeys(reasons))[:2]))


def _annotate(proto: onnx.ModelProto, model: Model, form: Form, expected: list[Tensors]) -> None:
    tidy(proto)
    records = {"planish.preprocess": form.preprocess, "planish.classes": model.classes}
    onnx.helper.set_model_props(proto, {key: json.dumps(record) for key, record in records.items() if record})
    if not model.traceable:
        return
    # The tracer loses track of output shapes, so they are taken from PyTorch's results.
    symbols = {
        tuple(feed[name].shape[axis] for feed in form.feeds): symbol
        for name, axes in form.free.items()
        for axis, symbol in axes.items()
    }
    for output in proto.graph.output:
        axes = zip(*(results[output.name].shape for results in expected), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else symbols.get(sizes) for sizes in axes]
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(output.type.tensor_type.elem_type, shape))


def _save(proto: onnx.ModelProto, staging: Staging) -> None:
    staging.clear()
    if sum(len(weight.raw_data) for weight in proto.graph.initializer) > SINGLE_FILE_BYTES:
        weights = [weight for weight in proto.graph.initializer if len(weight.raw_data) > 4096]
        # Named by its contents, so that it never replaces the weights of the model that is there now.
        digest = hashlib.sha256()
        for weight in weights:
            digest.update(weight.raw_data)
        location = f"{staging.model.name}.{digest.hexdigest()[:12]}.data"
        with staging.model.with_name(location).open("wb") as stream:
            for weight in weights:
                offset = stream.tell()
                set_external_data(weight, location, offset, stream.write(weight.raw_data))
                weight.ClearField("raw_data")
    staging.model.write_bytes(proto.SerializeToString())


def _check(staging: Staging, form: Form, expected: list[Tensors]) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(staging.model, options, providers=["CPUExecutionProvider"])
    for feed, results in zip(form.feeds, expected, strict=True):
        arrays = {port.name: feed[port.name].detach().numpy() for port in session.get_inputs()}
        for (name, result), found in zip(results.items(), session.run(list(results), arrays), strict=True):
            wanted = result.detach().double().numpy()
            if found.shape != wanted.shape:
                raise Unsuitable(f"output '{name}' has shape {list(found.shape)}, not {list(wanted.shape)}")
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            tolerance = (
                max(TOLERANCE, 10 * torch.finfo(result.dtype).eps) if result.is_floating_point() else 0
            )
            if not np.allclose(found, wanted, rtol=0, atol=tolerance * scale, equal_nan=True):
                error = np.abs(found - wanted).max()
                raise Unsuitable(
                    f"output '{name}' is {error:.3g} off PyTorch's, whose values reach {scale:.3g}"
                )


def _summarize(proto: onnx.ModelProto, model: Model, form: Form) -> dict[str, Any]:
    def port(value: onnx.ValueInfoProto) -> dict[str, Any]:
        tensor = value.type.tensor_type
        return {
            "name": value.name,
            "dtype": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name,
            "shape": [dim.dim_value or dim.dim_param or None for dim in tensor.shape.dim],
        }

    return {
        "inputs": [port(value) for value in proto.graph.input],
        "outputs": [port(value) for value in proto.graph.output],
        "preprocess": form.preprocess is not None,
        "classes": model.classes is not None,
        "notes": form.notes + model.notes,
    }
