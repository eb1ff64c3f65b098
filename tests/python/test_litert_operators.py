"""Each form of each operator, in stock LiteRT against ONNX Runtime."""

import numpy as np
import onnx
import planish
import pytest
from ai_edge_litert.interpreter import Interpreter
from command_support import build, normal
from litert_support import assert_matches, convert, counts

pytestmark = pytest.mark.usefixtures("workspace")

PICTURE = "float[1,4,7,6] x"
WEIGHTS = {
    "W": "[6,4,3,3]",
    "Wd": "[4,1,3,3]",
    "Wm": "[8,1,3,3]",
    "Wg": "[6,2,3,2]",
    "Wp": "[4,4,1,1]",
    "Wl": "[5,4,3]",
    "Wt": "[4,3,3,3]",
    "Wf": "[5,168]",
    "Wr": "[6,5]",
    "B": "[6]",
    "B3": "[3]",
    "B4": "[4]",
    "B5": "[5]",
    "Bc": "[4,1,1]",
    "Bp": "[1,4,7,6]",
    "Var": "[4]",
}


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>() "


def floats(name, *values):
    return f"{name} = Constant<value_floats = {[float(value) for value in values]}>() "


def number(name, value):
    return f"{name} = Constant<value_{type(value).__name__} = {value}>() "


def model_of(nodes, inputs=PICTURE, opset=20):
    words = set(nodes.replace("(", " ").replace(")", " ").replace(",", " ").split())
    weights = "".join(f", float{shape} {name}" for name, shape in WEIGHTS.items() if name in words)
    model = build(f"g ({inputs}{weights}) => (float[] y) {{ {nodes} }}", opset=opset, ir_version=10)
    model.graph.output[0].ClearField("type")
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def assert_converts(nodes, inputs=PICTURE, **options):
    model = model_of(nodes, inputs, **options)
    convert(model)
    shapes = {
        port.name: [dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in model.graph.input
    }
    feed = {name: 2 * normal(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    assert_matches("model.tflite", "model.onnx", **feed)


def resized(attributes, *scales):
    return floats("s", 1, 1, *scales) + f"y = Resize<{attributes}>(x, , s)"


# Between two convolutions, none of these may leave a Transpose behind.
LAYOUT_FREE = [
    *(
        f"y = {op}(x)"
        for op in ["Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "Gelu", "Elu", "Mish"]
    ),
    *(f"y = {op}(x)" for op in ["Softplus", "Softsign", "Selu", "Celu", "Abs", "Neg", "Exp", "Sin", "Cos"]),
    'y = Gelu<approximate = "tanh">(x)',
    "y = Elu<alpha = 0.5>(x)",
    "y = LeakyRelu<alpha = 0.1>(x)",
    "y = PRelu(x, Bc)",
    number("l", -0.5) + number("h", 2.0) + "y = Clip(x, l, h)",
    number("l", 0.0) + number("h", 6.0) + "y = Clip(x, l, h)",
    "y = Add(x, Bp)",
    "y = Sub(B, x)",
    "y = Max(x, Bc, B)",
    "y = Mean(x, Bc)",
    "a = Abs(x) b = Sqrt(a) c = Exp(b) d = Log(c) e = Reciprocal(c) y = Div(d, e)",
    number("p", 2.0) + "y = Pow(x, p)",
    "c = Greater(x, Bc) d = Not(c) e = LessOrEqual(x, B) f = And(d, e) g = Xor(f, c) y = Where(g, x, Bp)",
    "p = GlobalAveragePool(x) q = GlobalMaxPool(x) r = Add(p, q) y = Mul(x, r)",
    ints("a", 1) + "m = ReduceMean(x, a) n = ReduceL2(x, a) o = ReduceMin(x, a) y = Sum(x, m, n, o)",
    "y = Softmax<axis = 1>(x)",
    "s = Relu(x) y = BatchNormalization(s, B4, B4, B4, Var)",
    "y = InstanceNormalization(x, B4, B4)",
    "a, b = Split<axis = 1, num_outputs = 2>(x) y = Concat<axis = 1>(b, a)",
    "y = Concat<axis = -1>(x, Bp)",
    ints("s", 5, 1) + ints("e", -9, 6) + ints("a", 2, 3) + ints("t", -2, 2) + "y = Slice(x, s, e, a, t)",
    *(
        ints("p", 0, 0, 2, 1, 0, 0, 1, 3) + f'q = Pad<mode = "{mode}">(x, p) y = Tanh(q)'
        for mode in ["constant", "reflect", "edge", "wrap"]
    ),
    ints("p", 0, 0, -1, 1, 0, 0, 1, -2) + number("v", 1.5) + "y = Pad(x, p, v)",
    "y = MaxPool<kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]>(x)",
    "r = Relu(x) y = MaxPool<kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]>(r)",
    "y = MaxPool<kernel_shape = [2,3], strides = [2,2], ceil_mode = 1>(x)",
    'y = MaxPool<kernel_shape = [2,2], auto_pad = "SAME_LOWER">(x)',
    *(
        f"y = AveragePool<kernel_shape = [3,3], strides = [2,2], {more}>(x)"
        for more in ["pads = [1,1,1,1]", "pads = [1,1,1,1], count_include_pad = 1", "ceil_mode = 1"]
    ),
    "y = AveragePool<kernel_shape = [3,3], pads = [1,1,1,1]>(x)",
    resized('coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"', 2, 2),
    resized('mode = "nearest"', 1.5, 3),
    *(
        resized(f'mode = "linear", coordinate_transformation_mode = "{mode}"', *scales)
        for mode in ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"]
        for scales in [(2, 3), (1.3, 0.6)]
    ),
    "y = Conv<group = 4, dilations = [2,2], pads = [2,2,2,2]>(x, Wd)",
]


@pytest.mark.parametrize("nodes", LAYOUT_FREE)
def test_an_operator_between_convolutions_follows_their_layout(nodes):
    assert_converts(
        "x = Conv(input, Wp) " + nodes.replace("y =", "z =") + " y = Conv(z, Wp)", "float[1,4,7,6] input"
    )
    assert counts("model.tflite")["TRANSPOSE"] <= 2


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Conv<pads = [1,1,1,1], strides = [2,2]>(x, W, B)",
        "y = Conv<pads = [0,2,1,0], strides = [1,3]>(x, W)",
        'y = Conv<auto_pad = "SAME_UPPER", strides = [2,2]>(x, W)',
        "y = Conv<group = 4>(x, Wm)",
        "y = Conv<group = 2>(x, Wg, B)",
        "y = ConvTranspose<strides = [2,2]>(x, Wt, B3)",
        "y = ConvTranspose<strides = [2,2], pads = [1,1,1,1], output_padding = [1,1]>(x, Wt)",
        "y = ConvTranspose<strides = [3,2], output_padding = [2,1]>(x, Wt)",
        'y = ConvTranspose<strides = [2,2], auto_pad = "SAME_UPPER">(x, Wt)',
        *(f'y = DepthToSpace<blocksize = 2, mode = "{mode}">(x)' for mode in ["DCR", "CRD"]),
        'c = Conv<group = 4>(x, Wm) y = DepthToSpace<blocksize = 2, mode = "CRD">(c)',
        "c = Conv<pads = [1,0,0,0]>(x, W) y = SpaceToDepth<blocksize = 2>(c)",
        "c = Conv(x, W) y = ArgMax<axis = 1, keepdims = 0>(c)",
        "c = Conv(x, W) y = ArgMin<axis = 2>(c)",
        "c = Conv(x, W) " + ints("a", 2) + "y = ReduceSum<keepdims = 0>(c, a)",
        "y = ReduceMax<keepdims = 0>(x)",
        "y = LogSoftmax<axis = 2>(x)",
        "m = MatMul(x, Wr) y = Add(B5, m)",
        "t = Transpose<perm = [0,1,3,2]>(x) y = MatMul(x, t)",
        "y = MatMul(x, B)",
        "f = Flatten<axis = 3>(x) y = Gemm<alpha = 0.5, transA = 1>(f, f)",
        "y = LayerNormalization(x, B, B)",
        ints("k", 3) + "v, i = TopK<axis = 2>(x, k) g = GatherElements<axis = 2>(Bp, i) y = Add(v, g)",
        ints("k", 2) + "y, i = TopK<largest = 0>(x, k)",
        ints("i", -1, 0, 2) + "y = Gather<axis = 2>(x, i)",
        number("i", -2) + "y = Gather<axis = 1>(x, i)",
        "i = ArgMax<axis = 3>(x) " + number("n", 6) + "j = Sub(i, n) y = Gather(B, j)",
        "i = ArgMax(x) j = ArgMax<axis = 2>(x) k = Add(i, j) "
        + number("n", 3)
        + "d = Div(k, n) y = Mod(d, n)",
        number("a", 2) + "y = CumSum<reverse = 1>(x, a)",
        ints("r", 1, 2, 1, 3) + "y = Tile(x, r)",
        ints("s", 3, 1, 1, 1) + "y = Expand(x, s)",
        "i = Cast<to = 6>(x) a = Abs(i) f = Floor(x) c = Cast<to = 1>(a) r = Round(x) y = Sum(f, c, r)",
        ints("s", 1, 2, 2, 7, 3, 2)
        + ints("b", 1)
        + ints("e", 2)
        + ints("a", 4)
        + "r = Reshape(x, s) y = Slice(r, b, e, a)",
        "y = Identity(x)",
        number("k", 1) + "y = Trilu<upper = 0>(x, k)",
        "i = Constant<value = int64[2,3] {0,1,2, 0,-1,0}>() "
        + ints("s", 2, 6)
        + "u = Expand(B, s) y = ScatterND(x, i, u)",
    ],
)
def test_an_operator_gives_what_onnx_runtime_does(nodes):
    assert_converts(nodes)


def test_a_line_is_convolved_as_a_picture_of_one_row():
    nodes = "c = Conv<pads = [2,1], strides = [2]>(x, Wl, B5) r = Relu(c) y = MaxPool<kernel_shape = [2]>(r)"
    assert_converts(nodes, "float[2,4,11] x")
    assert counts("model.tflite")["TRANSPOSE"] == 2


def test_a_flattened_picture_reorders_the_weights_instead():
    assert_converts("c = Conv(x, Wp) f = Flatten(c) y = Gemm<transB = 1>(f, Wf, B5)")
    assert counts("model.tflite") == {"TRANSPOSE": 1, "CONV_2D": 1, "RESHAPE": 1, "FULLY_CONNECTED": 1}


@pytest.mark.parametrize(("taps", "parts"), [(5, 1), (7, 3), (9, 5)])
def test_a_wide_depthwise_convolution_is_split(taps, parts):
    text = f"""g (float[1,4,7,6] x, float[4,1,{taps},{taps}] W, float[4] B) => (float[1,4,7,6] y) {{
      c = Conv<group = 4, pads = {[taps // 2] * 4}>(x, W, B)  y = Relu(c) }}"""
    convert(build(text))
    assert counts("model.tflite")["DEPTHWISE_CONV_2D"] == parts
    assert_matches("model.tflite", "model.onnx", x=normal(1, 4, 7, 6))


@pytest.mark.parametrize(
    "pick",
    [
        number("i", -2) + "y = Gather<axis = 1>(z, i)",
        ints("b", 1) + ints("e", 3) + ints("n", 1) + "y = Slice(z, b, e, n)",
    ],
)
def test_only_the_tokens_that_are_read_are_computed(pick):
    heads = ints("h", 1, 7, 2, 3) + ints("w", 1, 7, 6) + "l = LayerNormalization(x, B, B) r = Reshape(l, h) "
    heads += "q = Transpose<perm = [0,2,1,3]>(r) k = Transpose<perm = [0,2,3,1]>(r) "
    heads += "s = MatMul(q, k) p = Softmax(s) "
    heads += "v = MatMul(p, q) t = Transpose<perm = [0,2,1,3]>(v) o = Reshape(t, w) a = Add(o, x) "
    assert_converts(
        heads + "g = Gelu(a) u = Add(g, a) m = MatMul(u, Wr) z = Add(m, B5) " + pick, "float[1,7,6] x"
    )
    shapes = [[*tensor["shape"]] for tensor in Interpreter("model.tflite").get_tensor_details()]
    assert [1, 7, 5] not in shapes
    assert [1, 2, 7, 7] not in shapes


def test_group_norm_and_attention_are_spelled_out():
    assert_converts("n = GroupNormalization<num_groups = 2>(x, B4, B4) y = Attention(n, x, x)", opset=23)


@pytest.mark.parametrize(
    ("nodes", "op", "words"),
    [
        ("y = NonZero(x)", "NonZero", "in the application"),
        ("y = Erf(x)", "Erf", "no LiteRT form"),
        ("y = MaxPool<kernel_shape = [2,2], dilations = [2,2]>(x)", "MaxPool", "no dilations"),
        ("y = ConvTranspose<group = 4>(x, Wd)", "ConvTranspose", "neither groups"),
        (resized('mode = "cubic"', 2, 2), "Resize", "bilinearly"),
    ],
)
def test_check_and_compile_name_what_has_no_form(nodes, op, words):
    onnx.save(model_of(nodes.replace("y =", '["culprit"] z =') + " y = Abs(z)"), "model.onnx")
    (finding,) = planish.onnx.check("model.onnx", target="litert")["findings"]
    assert (finding["node"], finding["op"], finding["severity"]) == ("culprit", op, "error")
    assert words in finding["problem"] + finding["remedy"]
    with pytest.raises(planish.Error, match=f"{op} node 'culprit'"):
        convert("model.onnx")


def test_check_lists_every_obstacle_once():
    onnx.save(model_of("a = Erf(x) b = Relu(a) c = Atan(b) y = Relu(c)"), "model.onnx")
    assert [finding["op"] for finding in planish.onnx.check("model.onnx", target="litert")["findings"]] == [
        "Erf",
        "Atan",
    ]


def test_float16_is_computed_in_float32():
    onnx.save(build("g (float16[2,3] x) => (float16[2,3] y) { y = Tanh(x) }"), "model.onnx")
    assert convert("model.onnx")["inputs"][0]["type"] == "float32"
    np.save("x.npy", x := normal(2, 3).astype(np.float16))
    planish.onnx.invoke("model.tflite", "y.npy", data="x.npy")
    np.testing.assert_allclose(np.load("y.npy"), np.tanh(x), atol=1e-3)
