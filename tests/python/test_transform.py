"""`transform` keeps what a model computes, and loading and saving keep all that it holds."""

import numpy as np
import onnx
import onnxruntime
import planish.onnx
import pytest
from onnx import TensorProto, helper
from onnx_protos import assert_close, backend_models, baked, canonical, read_values, required_inputs
from planish import _core


def run(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options).run(None, feed)


def passes(model, feed, expected):
    try:
        assert_close(run(model.SerializeToString(), feed), expected)
    except Exception:  # ONNX Runtime's errors have no other base in common
        return False
    return True


@pytest.fixture(scope="module")
def cases():
    """The backend tests that ONNX Runtime passes."""
    passed = []
    for path in backend_models():
        model = onnx.load(path)
        data = path.parent / "test_data_set_0"
        feed = read_values(data, "input", required_inputs(model))
        expected = list(read_values(data, "output", model.graph.output).values())
        if passes(model, feed, expected):
            passed.append((path.parent.name, model, feed, expected))
    assert len(passed) > 1000
    return passed


def failures_after_transform(cases, folder):
    failures = []
    for name, model, feed, expected in cases:
        onnx.save(model, folder / "in.onnx")
        try:
            planish.onnx.transform(folder / "in.onnx", folder / "out.onnx")
            assert_close(run(folder / "out.onnx", feed), expected)
        except Exception as error:  # one report for all the cases
            failures.append(f"{name}: {' '.join(str(error).split())[:300]}")
    return failures


def test_backend_models_give_their_expected_outputs(cases, tmp_path):
    assert not (failures := failures_after_transform(cases, tmp_path)), "\n".join(failures)


def test_backend_models_fold_to_their_expected_outputs(cases, tmp_path):
    constant = [
        (name, baked(model, feed), {}, expected)
        for name, model, feed, expected in cases
        if all(isinstance(value, np.ndarray) for value in feed.values())
    ]
    constant = [case for case in constant if passes(*case[1:])]
    assert len(constant) > 1000
    assert not (failures := failures_after_transform(constant, tmp_path)), "\n".join(failures)


def resaved(path, folder):
    _core.resave(path, folder / "resaved.onnx")
    return onnx.load(folder / "resaved.onnx")


def test_backend_models_survive_loading_and_saving(tmp_path):
    paths = backend_models()
    assert len(paths) > 1000
    assert [p.parent.name for p in paths if canonical(resaved(p, tmp_path)) != canonical(onnx.load(p))] == []


def annotated_model():
    """Holds what the backend models lack."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["local" : 1, "" : 18, "vendor" : 3], producer_name: "test",
         producer_version: "1", domain: "org.example", model_version: 7,
         metadata_props: ["b" : "2", "a" : "1"]>
        g (float[N, ?] x, bool c, float[2] overridable = {1, 2}) => (float[N, ?] y, seq(float[]) parts)
        <float[N, 3] inner, int8[2] narrow = {-1, 1}, double[1] wide = {0.1}, string[1] words = {"one"}> {
            [first] inner = local.Scale<by = 2.0>(x)
            u, , parts = vendor.Unknown<mode = "a", sizes = [1, 2], names = ["p", "q"]>(
                inner, , narrow, wide, words)
            y = If(c) <then_branch = t () => (float[N, ?] p) <float k = {3}> { p = Mul(u, k) },
                       else_branch = e () => (float[N, ?] p) { p = Add(u, overridable) }>
        }
        <domain: "local", opset_import: ["" : 18], doc_string: "scales">
        Scale<by>(a) => (b) { k = Constant<value_float: float = @by>() b = Mul(a, k) }
    """)
    graph = model.graph
    sparse = helper.make_sparse_tensor(
        helper.make_tensor("sparse", TensorProto.FLOAT, [1], [5]),
        helper.make_tensor("", TensorProto.INT64, [1], [2]),
        [4],
    )
    graph.sparse_initializer.append(sparse)
    unknown = graph.node[1]
    unknown.input.append("sparse")
    branch = helper.make_graph([], "empty", [], [])
    for name, value in {
        "s": sparse,
        "t": graph.input[0].type,
        "tensors": [sparse.values],
        "g": [branch],
    }.items():
        unknown.attribute.append(helper.make_attribute(name, value, doc_string=f"about {name}"))
    graph.node[2].attribute[0].doc_string = "about a branch"
    graph.initializer.append(helper.make_tensor("half", TensorProto.FLOAT16, [2], [0.5, 1.5]))
    graph.initializer.append(helper.make_tensor("nibbles", TensorProto.INT4, [3], [-1, 2, 3]))
    graph.input[0].type.denotation = "IMAGE"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.quantization_annotation.add(tensor_name="inner")
    model.doc_string = "about the model"
    for part in (
        graph,
        graph.node[0],
        graph.input[0],
        graph.output[0],
        graph.value_info[0],
        graph.initializer[1],
    ):
        part.doc_string = "about a part"
        part.metadata_props.add(key="key", value="value")
    return model


def test_everything_in_a_file_survives_loading_and_saving(tmp_path):
    onnx.save(annotated_model(), tmp_path / "in.onnx")
    assert canonical(resaved(tmp_path / "in.onnx", tmp_path)) == canonical(annotated_model())
