"""Stands for TensorRT's Python bindings, on the engines of trtexec.py. ONNX's reference does the sums."""

import ctypes
import enum
import json
import os

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

__version__ = os.environ["DOUBLE_VERSION"]

DataType = enum.Enum("DataType", "FLOAT HALF INT32 INT64 BOOL")
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
TensorLocation = enum.Enum("TensorLocation", "DEVICE HOST")
TensorFormat = enum.Enum("TensorFormat", "LINEAR")
NUMPY = {"FLOAT": "float32", "HALF": "float16", "INT32": "int32", "INT64": "int64", "BOOL": "bool"}


class ILogger:
    INTERNAL_ERROR, ERROR, WARNING = range(3)


class IOutputAllocator:
    pass


def init_libnvinfer_plugins(logger, namespace):
    return True


class Runtime:
    def __init__(self, logger):
        self.logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        with open(os.environ["DOUBLE_LOG"], "a") as log:  # noqa: PTH123
            print(json.dumps(["deserialize"]), file=log)
        head, _, model = serialized_engine.partition(b"\n")
        if not head.startswith(b"{") or json.loads(head)["version"] != __version__:
            self.logger.log(ILogger.ERROR, "Serialization Error: the engine plan file is not compatible")
            return None
        return Engine(json.loads(head), model)


class Engine:
    def __init__(self, head, model):
        # TensorRT does not keep the order of the outputs.
        self.ports = {port["name"]: port for port in [*head["inputs"], *reversed(head["outputs"])]}
        self.num_io_tensors = len(self.ports)
        proto = onnx.load_from_string(model)
        # It has no Q/DQ of older opsets.
        is_old = proto.opset_import[0].version < 19
        self.session = ReferenceEvaluator(
            onnx.version_converter.convert_version(proto, 19) if is_old else proto
        )

    def create_execution_context(self):
        return Context(self)

    def get_tensor_name(self, index):
        return list(self.ports)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if "range" in self.ports[name] else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return DataType[self.ports[name]["binding"]]

    def get_tensor_shape(self, name):
        return tuple(self.ports[name]["shape"])

    def get_tensor_profile_shape(self, name, profile_index):
        return self.ports[name]["range"]

    def get_tensor_location(self, name):
        return TensorLocation.DEVICE

    def get_tensor_format(self, name):
        return TensorFormat.LINEAR


class Context:
    def __init__(self, engine):
        self.engine, self.addresses, self.allocators = engine, {}, {}
        self.shapes = {name: port["shape"] for name, port in engine.ports.items() if "range" in port}

    def set_input_shape(self, name, shape):
        least, _, most = self.engine.ports[name]["range"]
        self.shapes[name] = shape
        return all(low <= size <= high for low, size, high in zip(least, shape, most, strict=True))

    def get_tensor_shape(self, name):
        """A free first axis is the batch. Any other depends on the data."""
        shape = list(self.engine.ports[name]["shape"])
        if shape[:1] == [-1]:
            shape[0] = next(iter(self.shapes.values()))[0]
        return tuple(shape)

    def set_tensor_address(self, name, memory):
        self.addresses[name] = memory
        return True

    def set_output_allocator(self, name, output_allocator):
        self.allocators[name] = output_allocator
        return True

    def execute_async_v3(self, stream_handle):
        assert stream_handle
        feed = {}
        for name, shape in self.shapes.items():
            port = self.engine.ports[name]
            array = np.empty(shape, NUMPY[port["binding"]])
            ctypes.memmove(array.ctypes.data, self.addresses[name], array.nbytes)
            feed[name] = array.astype(NUMPY[port["type"]])
        session = self.engine.session
        for name, result in zip(session.output_names, session.run(None, feed), strict=True):
            data = result.astype(NUMPY[self.engine.ports[name]["binding"]]).tobytes()
            if allocator := self.allocators.get(name):
                self.addresses[name] = allocator.reallocate_output(name, 0, len(data), 256)
                allocator.notify_shape(name, result.shape)
            else:
                assert result.shape == self.get_tensor_shape(name)
            ctypes.memmove(self.addresses[name], data, len(data))
        return True
