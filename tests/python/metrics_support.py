"""Models that replay chosen outputs, and the numbered images that tell them which."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

SIDE = 96
RAW = {"fit": "letterbox", "pad": 0, "pixel_range": 255}


def save_numbered(folder, sizes):
    """Image i has the grey level i."""
    folder.mkdir(parents=True)
    for index, size in enumerate(sizes):
        Image.new("RGB", size, (index,) * 3).save(folder / f"{index:03}.png")
    return folder


def save_replay(path, classes=None, batched=True, **outputs):
    """For image i, each output is row i of its array."""
    nodes = [
        helper.make_node("ReduceMax", ["image"], ["level"], axes=[1, 2, 3] if batched else None, keepdims=0),
        helper.make_node("Cast", ["level"], ["index"], to=onnx.TensorProto.INT64),
    ]
    tables, ports = [], []
    for name, table in outputs.items():
        stored = table.astype(np.float32) if table.dtype.kind == "f" else table
        tables.append(numpy_helper.from_array(stored, f"all_{name}"))
        nodes.append(helper.make_node("Gather", [f"all_{name}", "index"], [name]))
        shape = [1, *table.shape[1:]] if batched else table.shape[1:]
        ports.append(helper.make_tensor_value_info(name, tables[-1].data_type, shape))
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, SIDE, SIDE])
    graph = helper.make_graph(nodes, "replay", [image], ports, tables)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    if classes:
        helper.set_model_props(model, {"planish.classes": json.dumps({"version": 1, "names": classes})})
    onnx.save(model, path)
    return path
