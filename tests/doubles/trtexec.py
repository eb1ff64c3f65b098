"""Stands for trtexec of version $DOUBLE_VERSION. It refuses what that refuses, and makes its times up.

An engine is a line of JSON and then the ONNX file. $DOUBLE_LOG gets each call's arguments.
"""

import json
import math
import os
import sys
import time
from pathlib import Path

VERSION = os.environ["DOUBLE_VERSION"]
MAJOR, MINOR, PATCH = map(int, VERSION.split("."))
NUMBER = MAJOR * (1000 if MAJOR < 10 else 10000) + MINOR * 100 + PATCH
BANNER = f"TensorRT.trtexec [TensorRT v{NUMBER}] # trtexec"
FLAGS = {
    *[
        "onnx",
        "saveEngine",
        "loadEngine",
        "skipInference",
        "minShapes",
        "optShapes",
        "maxShapes",
        "shapes",
        "timingCacheFile",
    ],
    *[
        "builderOptimizationLevel",
        "profilingVerbosity",
        "warmUp",
        "duration",
        "iterations",
        "noTF32",
        "staticPlugins",
        "device",
    ],
    *["exportTimes", "exportProfile", "exportLayerInfo", "separateProfileRun", "useCudaGraph", "useSpinWait"],
    *["noDataTransfers", "exposeDMA", "inputIOFormats", "outputIOFormats"],
    *(["stronglyTyped"] if MAJOR >= 9 else []),
    *(
        "fp16 int8 best precisionConstraints layerPrecisions"
        if MAJOR < 11
        else "noCudaGraph includeDataTransfers"
    ).split(),
}
LATER = {
    "Gelu": (10, 1),
    "Mish": (10, 1),
    "Attention": (10, 14),
    "RMSNormalization": (10, 15),
    "Det": (99, 0),
}
WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
TYPES = {1: "FLOAT", 6: "INT32", 7: "INT64", 9: "BOOL", 10: "HALF"}


def say(text, severity="I"):
    print(f"[01/02/2027-03:04:05] [{severity}] {text}", file=sys.stdout if severity == "I" else sys.stderr)


def fail(*errors):
    for error in errors:
        say(error, "E")
    print("&&&& FAILED", BANNER)
    sys.exit(1)


def read_flags():
    flags = {}
    for word in sys.argv[1:]:
        name, _, value = word.removeprefix("--").partition("=")
        if name not in FLAGS or (name in flags and name != "staticPlugins"):
            say(f"Unknown option: --{name} {value}", "E")
            if MAJOR < 11:
                print("&&&& FAILED", BANNER)
            sys.exit(1)
        flags[name] = value
    return flags


def read_shapes(text):
    entries = [entry.rpartition(":") for entry in text.split(",") if entry]
    return {name: [int(size) for size in shape.split("x")] for name, _, shape in entries}


def parser_problem(node, constants, flags):
    if LATER.get(node.op_type, (0, 0)) > (MAJOR, MINOR) or (node.domain and "staticPlugins" not in flags):
        return "Plugin not found, are the plugin name, version, and namespace correct?"
    if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
        return ""
    scale, zero = (constants[name] for name in node.input[1:])
    if zero.dtype.name not in ("int8", "float8_e4m3fn" if MAJOR >= 9 else "") or any(zero.tobytes()):
        return "TensorRT only supports symmetric quantization with signed codes"
    if not (scale > 0).all() or (MAJOR < 9 and scale.dtype.name != "float32"):
        return "Scale coefficients must all be positive FP32"
    return ""


def describe_layers(graph, flags, halves):
    """One for each node with weights. Its cost is 4 in FP32, 2 in FP16 and 1 in 8 bits."""
    makers = {name: node for node in graph.node for name in node.output}
    layers = []
    for node in graph.node:
        if node.op_type not in WEIGHTED:
            continue
        is_quantized = all(
            name in makers and makers[name].op_type == "DequantizeLinear" for name in node.input[:2]
        )
        is_half = node.output[0] in halves or ("fp16" in flags and "stronglyTyped" not in flags)
        kind, cost = ("Int8", 1) if is_quantized else ("Half", 2) if is_half else ("Float", 4)
        if is_quantized and any(
            attribute.name == "group" and attribute.i > 1 for attribute in node.attribute
        ):
            cost = float(os.environ.get("DOUBLE_DEPTHWISE_COST", 3))
        if node.name == os.environ.get("DOUBLE_NO_INT8") and is_quantized:
            kind, cost = "Half", 2
        if node.name == os.environ.get("DOUBLE_NO_KERNEL") and is_quantized:
            fail(
                "Error[10]: Error Code 10: Internal Error (Could not find any implementation for node "
                f"{makers[node.input[1]].name} + {node.name}.)",
                "Engine could not be created from network",
                "Engine set up failed",
            )
        if kind != (layers[-1]["kind"] if layers else "Float"):
            name = f"Reformatting CopyNode for Input Tensor 0 to {node.name}"
            layers.append({"name": name, "type": "Reformat", "kind": kind, "ms": 0.02})
        layers.append({"name": node.name, "type": "CaskConvolution", "kind": kind, "ms": cost / 10})
    if os.environ.get("DOUBLE_ONE_LAYER"):
        name = f"{{ForeignNode[{graph.node[0].name}...{graph.node[-1].name}]}}"
        return [{"name": name, "type": "Myelin", "kind": "Float", "ms": sum(layer["ms"] for layer in layers)}]
    return layers


def describe_port(value, formats):
    tensor = value.type.tensor_type
    kind = TYPES[tensor.elem_type]
    binding = "INT32" if kind == "INT64" and MAJOR < 10 else "HALF" if formats.startswith("fp16") else kind
    return {
        "name": value.name,
        "type": kind,
        "binding": binding,
        "shape": [dim.dim_value or -1 for dim in tensor.shape.dim],
    }


def build(flags):
    import onnx

    model = onnx.shape_inference.infer_shapes(onnx.load(flags["onnx"]))
    graph = model.graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for number, node in enumerate(graph.node):
        if problem := parser_problem(node, constants, flags):
            fail(
                f'[TRT] While parsing node number {number} [{node.op_type} -> "{node.output[0]}"]:',
                f"[TRT] ModelImporter.cpp:2: --- Begin node ---\n{node}",
                "[TRT] ModelImporter.cpp:3: --- End node ---",
                f"[TRT] ModelImporter.cpp:4: ERROR: In function importNode:\n[6] {problem}",
                "Failed to parse onnx file",
                "Engine set up failed",
            )
    if MAJOR < 10 and "int8" not in flags and any(node.op_type == "QuantizeLinear" for node in graph.node):
        fail("Error[4]: Int8 precision has been set for a layer, but int8 is not configured in the builder")
    inputs = [describe_port(value, flags.get("inputIOFormats", "")) for value in graph.input]
    ranges = [read_shapes(flags.get(f"{role}Shapes", "")) for role in ("min", "opt", "max")]
    if ranges[0] and all(-1 not in port["shape"] for port in inputs):
        fail("Static model does not take explicit shapes")
    for port in inputs:
        port["range"] = [shapes.get(port["name"], [abs(size) for size in port["shape"]]) for shapes in ranges]
    halves = {
        value.name
        for value in graph.value_info
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    }
    head = {
        "version": VERSION,
        "inputs": inputs,
        "outputs": [describe_port(value, flags.get("outputIOFormats", "")) for value in graph.output],
        "layers": describe_layers(graph, flags, halves),
        "detailed": flags.get("profilingVerbosity") == "detailed",
    }
    time.sleep(float(os.environ.get("DOUBLE_BUILD_SECONDS", 0)))
    if cache := flags.get("timingCacheFile"):
        with Path(cache).open("a") as file:
            file.write("+")
    if "saveEngine" in flags:
        Path(flags["saveEngine"]).write_bytes(json.dumps(head).encode() + b"\n" + model.SerializeToString())
    say("Engine built in 0.1 sec.")
    return head


def load(path):
    head = Path(path).read_bytes().partition(b"\n")[0] if Path(path).exists() else b""
    if not head.startswith(b"{") or json.loads(head)["version"] != VERSION:
        fail(
            "Error[1]: Serialization Error: the engine plan file is not compatible",
            "Engine deserialization failed",
        )
    say("Engine deserialized in 0.01 sec.")
    return json.loads(head)


def write_rows(path, rows):
    """As trtexec does, without escaping."""

    def spell(row):
        return ", ".join(
            f'"{key}" : "{value}"' if key == "name" else f'"{key}" : {value:g}' for key, value in row.items()
        )

    Path(path).write_text("[\n  " + "\n, ".join(f"{{ {spell(row)} }}" for row in rows) + "\n]\n")


def layer_info(engine):
    def describe(layer):
        tensor = {"Name": "t", "Datatype" if MAJOR >= 11 else "Format/Datatype": layer["kind"]}
        info = {"Name": layer["name"], "LayerType": layer["type"], "Inputs": [tensor], "Outputs": [tensor]}
        if layer["type"] == "CaskConvolution":
            info |= {
                "Weights": {"Type": layer["kind"], "Count": 1},
                "Metadata": f"[ONNX Layer: {layer['name']}]",
            }
        return info if engine["detailed"] else layer["name"]

    names = [port["name"] for port in engine["inputs"] + engine["outputs"]]
    ports = {"I/O Tensors": [{"Name": name} for name in names]} if MAJOR >= 11 else {"Bindings": names}
    return json.dumps({"Layers": [*map(describe, engine["layers"])], **ports})


def run(engine, flags):
    given = read_shapes(flags.get("shapes", ""))
    for port in engine["inputs"]:
        name, shape, (least, _, most) = port["name"], port["shape"], port["range"]
        if -1 in shape:
            if name not in given and "onnx" not in flags:
                say(
                    f"Shape missing for input with dynamic shape: {name}Automatically setting shape to: 1",
                    "W",
                )
            shape = given.get(name, least)
        if not all(low <= size <= high for low, size, high in zip(least, shape, most, strict=True)):
            fail(
                "Error[3]: Set dimension does not satisfy any optimization profiles",
                "Inference set up failed",
            )
        say(f"Input binding for {name} with dimensions {'x'.join(map(str, shape))} and type fp32 is created.")
    compute = sum(layer["ms"] for layer in engine["layers"]) or 0.01
    copies = (
        0.5 if ("includeDataTransfers" in flags if MAJOR >= 11 else "noDataTransfers" not in flags) else 0
    )
    count = max(int(flags.get("iterations", 10)), math.ceil(20 * float(flags.get("duration", 3))))
    if "exportTimes" in flags and (
        "exportProfile" not in flags or "separateProfileRun" in flags or MAJOR >= 11
    ):
        step = compute + copies + 0.25
        times = [
            {"endD2hMs": step * index, "computeMs": compute, "latencyMs": compute + copies}
            for index in range(count)
        ]
        write_rows(flags["exportTimes"], times)
    if "exportProfile" in flags:
        rows = [
            {"name": layer["name"], "timeMs": count * layer["ms"], "averageMs": layer["ms"]}
            for layer in engine["layers"]
        ]
        write_rows(flags["exportProfile"], [{"count": count}, *rows])
    if "exportLayerInfo" in flags:
        Path(flags["exportLayerInfo"]).write_text(layer_info(engine))


def main():
    with Path(os.environ["DOUBLE_LOG"]).open("a") as log:
        print(json.dumps(sys.argv[1:]), file=log)
    print("&&&& RUNNING", BANNER)
    flags = read_flags()
    if not (capability := os.environ.get("DOUBLE_CAPABILITY", "8.7")):
        say("Cannot find any available devices (GPUs)!")
        sys.exit(1)
    say("Selected Device: Made-up GPU")
    say(f"Compute Capability: {capability}")
    engine = build(flags) if "onnx" in flags else load(flags["loadEngine"])
    if "skipInference" not in flags:
        run(engine, flags)
    print("&&&& PASSED", BANNER)


main()
