"""Reading the onnx package's test cases, and comparing models by what they mean."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

TEST_DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"

READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def backend_models():
    return sorted(TEST_DATA.glob("*/*/model.onnx"))


def required_inputs(model):
    weights = {tensor.name for tensor in model.graph.initializer}
    return [port for port in model.graph.input if port.name not in weights]


def read_values(folder, prefix, ports):
    """The recorded value of each input or output, by name."""
    values = {}
    for index, port in enumerate(ports):
        message, convert = READERS[port.type.WhichOneof("value")]
        values[port.name] = convert(message.FromString((folder / f"{prefix}_{index}.pb").read_bytes()))
    return values


def assert_close(found, expected):
    if isinstance(expected, list):
        for part, expected_part in zip(found, expected, strict=True):
            assert_close(part, expected_part)
    elif expected is None:
        assert found is None
    elif expected.dtype.kind == "f":
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-5)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def baked(model, feed):
    """A copy whose inputs are initializers."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in feed.items())
    del copy.graph.input[:]
    copy.ir_version = max(copy.ir_version, 4)
    return copy


def canonical(message):
    """Nested dicts that leave out how tensors are stored, empty fields, and orders that mean nothing."""
    fields = {}
    for field, value in message.ListFields():
        if field.message_type:
            fields[field.name] = (
                [canonical(item) for item in value] if field.is_repeated else canonical(value)
            )
        elif value != "":
            fields[field.name] = repr(list(value) if field.is_repeated else value)
    if isinstance(message, onnx.TensorProto):
        array = numpy_helper.to_array(message)
        fields = {
            name: value for name, value in fields.items() if not name.endswith(("_data", "data_location"))
        }
        fields["elements"] = array.tolist() if array.dtype == object else array.tobytes()
    for unordered in ("opset_import", "metadata_props", "attribute", "value_info"):
        if unordered in fields:
            fields[unordered] = sorted(fields[unordered], key=repr)
    return fields
