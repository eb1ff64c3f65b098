"""Runs one TensorRT engine for Planish's agent. Needs Python 3.8, TensorRT's bindings and the CUDA driver.

Usage: runner.py ENGINE GPU [PLUGIN...]. A message is a line of JSON, and then the bytes of its tensors.
"""

from __future__ import annotations

import ctypes
import json
import math
import os
import sys
from pathlib import Path
from typing import Any, BinaryIO

# By the names of tensorrt.DataType: ONNX's number for it, and its size.
TYPES = {
    "FLOAT": (1, 4),
    "UINT8": (2, 1),
    "INT32": (6, 4),
    "INT64": (7, 8),
    "BOOL": (9, 1),
    "HALF": (10, 2),
    "BF16": (16, 2),
}


class Gpu:
    """The driver's library is on every machine that TensorRT runs on."""

    def __init__(self, index: int) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        device, context, self.stream = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(device), index)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuStreamCreate", ctypes.byref(self.stream), 0)

    def call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._driver, function)(*arguments):
            name = ctypes.c_char_p()
            self._driver.cuGetErrorName(status, ctypes.byref(name))
            raise RuntimeError(f"{function} failed: {name.value.decode() if name.value else status}")


class GpuBuffer:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._address, self._size = gpu, ctypes.c_uint64(), 0

    def reserve(self, size: int) -> int:
        # An empty tensor needs an address too.
        size = max(size, 1)
        if size > self._size:
            if self._size:
                self._size = 0
                self._gpu.call("cuMemFree_v2", self._address)
            self._gpu.call("cuMemAlloc_v2", ctypes.byref(self._address), ctypes.c_size_t(size))
            self._size = size
        return self._address.value

    def write(self, data: bytes) -> None:
        self._gpu.call("cuMemcpyHtoD_v2", self._address, data, ctypes.c_size_t(len(data)))

    def read(self, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self._gpu.call("cuMemcpyDtoH_v2", data, self._address, ctypes.c_size_t(size))
        return data.raw


class HostBuffer:
    """For the tensors that shapes are computed from."""

    def reserve(self, size: int) -> int:
        self._data = ctypes.create_string_buffer(max(size, 1))
        return ctypes.addressof(self._data)

    def write(self, data: bytes) -> None:
        ctypes.memmove(self._data, data, len(data))

    def read(self, size: int) -> bytes:
        return self._data.raw[:size]


def make_logger(trt: Any, errors: list[str]) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.INTERNAL_ERROR, trt.ILogger.ERROR):
                errors.append(message)

    return Logger()


def make_allocator(trt: Any, buffer: GpuBuffer | HostBuffer) -> Any:
    """For an output whose shape depends on the data."""

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
            return buffer.reserve(size)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = list(shape)

    return Allocator()


class Engine:
    def __init__(self, trt: Any, path: str, gpu: Gpu) -> None:
        self._trt, self._gpu = trt, gpu
        self._errors: list[str] = []
        self._logger = make_logger(trt, self._errors)
        trt.init_libnvinfer_plugins(self._logger, "")
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(Path(path).read_bytes())
        self._require(self._engine is not None, f"TensorRT {trt.__version__} cannot load it")
        self._context = self._engine.create_execution_context()
        self._require(self._context is not None, "there is no room to run it")
        self.inputs: list[dict[str, Any]] = []
        self.outputs: list[dict[str, Any]] = []
        self._buffers: dict[str, GpuBuffer | HostBuffer] = {}
        self._allocators: dict[str, Any] = {}
        for index in range(self._engine.num_io_tensors):
            self._add_port(self._engine.get_tensor_name(index))

    def _require(self, condition: bool, problem: str) -> None:
        if not condition:
            raise RuntimeError(": ".join([problem, *self._errors[:1]]))

    def _add_port(self, name: str) -> None:
        trt, engine = self._trt, self._engine
        kind = engine.get_tensor_dtype(name).name
        self._require(kind in TYPES, f"'{name}' holds {kind} codes, whose scale Planish cannot know")
        self._require(engine.get_tensor_format(name) == trt.TensorFormat.LINEAR, f"'{name}' is not row-major")
        on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
        self._buffers[name] = HostBuffer() if on_host else GpuBuffer(self._gpu)
        shape = list(engine.get_tensor_shape(name))
        port = {"name": name, "dtype": TYPES[kind][0], "item_size": TYPES[kind][1], "shape": shape}
        if engine.get_tensor_mode(name) != trt.TensorIOMode.INPUT:
            self.outputs.append(port)
            return
        shapes = engine.get_tensor_profile_shape(name, 0) if -1 in shape else [shape] * 3
        self.inputs.append({**port, "min": list(shapes[0]), "max": list(shapes[2])})

    def run(self, shapes: list[list[int]], feed: list[bytes]) -> tuple[list[list[int]], list[bytes]]:
        context = self._context
        self._errors.clear()
        for port, shape, data in zip(self.inputs, shapes, feed):
            name = port["name"]
            if -1 in port["shape"]:
                self._require(context.set_input_shape(name, shape), f"input '{name}' cannot be {shape}")
            context.set_tensor_address(name, self._buffers[name].reserve(len(data)))
            self._buffers[name].write(data)
        known = {}
        for port in self.outputs:
            name = port["name"]
            shape = list(context.get_tensor_shape(name))
            if name not in self._allocators and -1 not in shape:
                known[name] = shape
                context.set_tensor_address(name, self._buffers[name].reserve(size_of(port, shape)))
            elif name not in self._allocators:
                self._allocators[name] = make_allocator(self._trt, self._buffers[name])
                context.set_output_allocator(name, self._allocators[name])
        self._require(context.execute_async_v3(self._gpu.stream.value), "the run failed")
        self._gpu.call("cuStreamSynchronize", self._gpu.stream)
        known.update({name: allocator.shape for name, allocator in self._allocators.items()})
        found = [known[port["name"]] for port in self.outputs]
        return found, [
            self._buffers[port["name"]].read(size_of(port, shape)) for port, shape in zip(self.outputs, found)
        ]


def size_of(port: dict[str, Any], shape: list[int]) -> int:
    return math.prod(shape) * int(port["item_size"])


def send(output: BinaryIO, head: dict[str, Any], *tensors: bytes) -> None:
    output.writelines([json.dumps(head).encode(), b"\n", *tensors])
    output.flush()


def load(path: str, gpu: str, *plugins: str) -> Engine:
    try:
        import tensorrt
    except ImportError as error:
        raise RuntimeError(
            f"{sys.executable} cannot import TensorRT's bindings ({error}); install python3-libnvinfer or "
            "the tensorrt wheel in the version of trtexec, or give the device another --python"
        ) from None
    for plugin in plugins:
        ctypes.CDLL(plugin, ctypes.RTLD_GLOBAL)
    return Engine(tensorrt, path, Gpu(int(gpu)))


def main() -> None:
    # Whatever a library prints goes to standard error.
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        engine = load(*sys.argv[1:])
    except (RuntimeError, OSError) as error:
        send(output, {"error": str(error)})
        return
    send(output, {"inputs": engine.inputs, "outputs": engine.outputs})
    for line in sys.stdin.buffer:
        shapes = json.loads(line)
        feed = [sys.stdin.buffer.read(size_of(port, shape)) for port, shape in zip(engine.inputs, shapes)]
        try:
            shapes, results = engine.run(shapes, feed)
            send(output, {"shapes": shapes}, *results)
        except RuntimeError as error:
            send(output, {"error": str(error)})


if __name__ == "__main__":
    main()
