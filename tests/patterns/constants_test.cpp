#include "patterns/cases.h"

namespace planish {
namespace {

std::string added(std::string_view nodes) {
  return graph("float[2] x", "float[2]", fmt::format("{} y = Add(x, c)", nodes));
}

TEST(Constants, EveryKindOfConstantNodeBecomesAnInitializer) {
  expect_simplified(added("c = Constant<value = float[2] {1, 2}>()"), "Add(x, [1, 2])");
  expect_simplified(added("c = Constant<value_floats = [1.0, 2.0]>()"), "Add(x, [1, 2])");
  expect_simplified(added("c = Constant<value_float = 3.0>()"), "Add(x, 3)");
  expect_simplified(added("i = Constant<value_ints = [4, 5]>() c = Cast<to = 1>(i)"), "Add(x, [4, 5])");
  expect_simplified(graph("", "string[1]", R"(y = Constant<value_strings = ["a"]>())"),
                    "Identity(string[1])");
}

TEST(Constants, AreComputed) {
  expect_simplified(added("r = Sqrt(float[2]{4, 9}) c = Neg(r)"), "Add(x, [-2, -3])");
  expect_simplified(added("a, c = Split<num_outputs = 2>(float[4]{1, 2, 3, 4})"), "Add(x, [3, 4])");
  expect_simplified(graph("", "int64[1,2]", "y = NonZero(float[3]{1, 0, 1})"), "Identity([[0, 2]])");
}

TEST(Constants, ARangeGetsScalars) {
  Model model = normalized(graph("", "int64[2]", "y = Range(int64{0}, int64[1]{2}, int64{1})"));
  Plan plan;
  Engine({.evaluator = evaluate_on(onnxruntime())}, plan)
      .rewrite(model, Phase::convert, simplification_patterns());
  EXPECT_EQ(formula(model), "y = Identity([0, 1])");
}

TEST(Constants, AReshapedWeightIsNotCopied) {
  Model model = normalized(
      graph("float[3] x, float[6] W", "float[2]", "w = Reshape(W, int64[2]{3, -1}) y = MatMul(x, w)"));
  const Tensor before = *values_by_name(model).at("W")->constant();
  Plan plan;
  Engine({}, plan).rewrite(model, Phase::convert, simplification_patterns());
  EXPECT_EQ(values_by_name(model).at("w")->constant()->bytes().data(), before.bytes().data());
}

TEST(Constants, ASharedWeightStaysShared) {
  const Model model =
      rewrite(simplification_patterns(),
              model_from(graph("float[N,3] x, float[3,3] W", "float[N,3]",
                               "a = Transpose(W) h = MatMul(x, a) b = Transpose(W) y = MatMul(h, b)")))
          .model;
  ASSERT_EQ(model.graph().nodes.size(), 2);
  EXPECT_EQ(model.graph().nodes.front().inputs[1], model.graph().nodes.back().inputs[1]);
}

TEST(Constants, RandomUnknownAndQuantizingOperatorsStay) {
  expect_kept(added("c = RandomUniformLike(float[2]{1, 2})"));
  expect_kept(added("c = local.Mystery(float[2]{1, 2})"));
  expect_kept(added("q = QuantizeLinear(float[2]{1, 2}, float{0.1}) c = DequantizeLinear(q, float{0.1})"));
  expect_kept(added("c = DequantizeLinear(int8[2]{1, 2}, float{0.1})"));
  expect_refused(added("c = Dropout(float[2]{1, 2}, float{0.5}, bool{1})"), Why::training_mode, "at random");
}

TEST(Constants, DoNotBlowUp) {
  for (const char* maker :
       {"ConstantOfShape(int64[2]{4000000000, 4000000000})", "Expand(float{2}, int64[2]{1000, 1000})",
        "Tile(float[1,1]{2}, int64[2]{1000, 1000})"}) {
    expect_refused(graph("", "float[A,B]", fmt::format("y = {}", maker)), Why::too_large, "'y' would store");
  }
}

TEST(Constants, AFailingComputationIsLeftForRunTime) {
  expect_refused(added("c = Gather(float[2]{1, 2}, int64[2]{0, 7})"), Why::cannot_evaluate, "out of");
  expect_refused(graph("", "int32", "y = Div(int32{1}, int32{0})"), Why::cannot_evaluate, "divides by zero");
}

TEST(Constants, DecideAnIf) {
  const auto choice = [](int rank) {
    return graph("float[N,2] x", "float[N,2]",
                 fmt::format(R"(s = Shape(x) r = Size(s) c = Equal(r, int64{{{}}})
        y = If(c) <then_branch = t () => (float[N,2] p) <float k = {{2}}> {{ p = Mul(x, k) }},
                   else_branch = e () => (float[N,2] q) {{ q = Abs(x) }}>)",
                             rank));
  };
  expect_simplified(choice(2), "Mul(x, 2)");
  expect_simplified(choice(3), "Abs(x)");
}

TEST(Shapes, FixedSizesFold) {
  expect_simplified(graph("float[N,6] x", "float[N,6]",
                          "s = Shape(x) n = Gather(s, int64{1}) f = Cast<to = 1>(n) y = Div(x, f)"),
                    "Div(x, 6)");
}

TEST(Shapes, AReshapeTargetBecomesConstant) {
  const auto reshaped = [](std::string_view type, std::string_view parts) {
    return graph("float[N,S,6] x", type,
                 fmt::format(R"(shape = Shape(x) n = Gather(shape, int64[1]{{0}})
        s = Gather(shape, int64[1]{{1}}) ns = Mul(n, s) t = Concat<axis = 0>({}) y = Reshape(x, t))",
                             parts));
  };
  expect_simplified(reshaped("float[N,S,2,3]", "n, s, int64[2]{2, -1}"), "Reshape(x, [0, 0, 2, 3])");
  expect_simplified(reshaped("float[A,6]", "ns, int64[1]{6}"), "Reshape(x, [-1, 6])");
  expect_simplified(reshaped("float[N,6,S]", "n, int64[1]{6}, s"), "Reshape(x, [0, 6, -1])");
}

TEST(Shapes, TwoMovedSizesNeedTheirTarget) {
  expect_refused(graph("float[N,S] x, float[S,N] z", "float[S,N]", "t = Shape(z) y = Reshape(x, t)"),
                 Why::unknown_shape, "'t' are only known at run time");
}

TEST(Shapes, ASizeThatMayBeZeroDoesNotGoWithMinusOne) {
  expect_refused(graph("float[N,S] x, bool[N] keep", "float[A,1,S]", R"(c = Compress<axis = 0>(x, keep)
      u = Unsqueeze(c, int64[1]{1}) t = Shape(u) y = Reshape(c, t))"),
                 Why::unknown_shape, "only known at run time");
}

TEST(Shapes, AnExpandTargetBecomesConstant) {
  expect_simplified(graph("float[N,1] x, float[N,4] z", "float[N,4]", "t = Shape(z) y = Expand(x, t)"),
                    "Expand(x, [1, 4])");
  expect_kept(graph("float[1,4] x, float[N,4] z", "float[N,4]", "t = Shape(z) y = Expand(x, t)"));
}

TEST(Shapes, AFreeSizeIsReadOnceFromTheInput) {
  expect_simplified(graph("float[N,4] x", "float[N,4]",
                          R"(r = Relu(x) s = Shape(r) i = Gather(s, int64{0})
      n = Unsqueeze(i, int64[1]{0}) t = Concat<axis = 0>(n, int64[1]{-1}) free = Equal(t, int64{-1})
      size = Where(free, int64{1}, t) y = Expand(float[1,1]{2}, size))"),
                    "Expand([[2]], Concat<axis=0>(Gather(Shape(x), [0]), [1]))");
}

TEST(Shapes, SurviveAddingPositionsFromATable) {
  expect_simplified(
      graph("float[N,S,4] x, float[1,40,4] Table", "float[N,S,2,2]", R"(ns = Shape<end = 2>(x)
      s = Shape<start = 1, end = 2>(x) p = Slice(Table, int64[1]{0}, s, int64[1]{1}) a = Add(x, p)
      t = Concat<axis = 0>(ns, int64[2]{-1, 2}) y = Reshape(a, t))"),
      "Reshape(Add(x, Slice(float32[1, 40, 4], [0], Shape<end=2, start=1>(x), [1])), [0, 0, 2, 2])");
}

TEST(Duplicates, AreComputedOnce) {
  const Model model = rewrite(simplification_patterns(),
                              model_from(graph("float[N,4] x", "float[N,1]",
                                               "a = ReduceSum(x, int64[1]{1}) b = ReduceSum(x, int64[1]{1}) "
                                               "c = Exp(a) d = Exp(b) y = Add(c, d)")))
                          .model;
  EXPECT_EQ(model.graph().nodes.size(), 3);
}

TEST(Duplicates, MustAgreeInEverything) {
  for (const char* pair :
       {"a = Elu<alpha = 1.0>(x) b = Elu<alpha = 2.0>(x)", "a = Mul(x, float{2}) b = Mul(x, float{3})",
        "a = RandomNormalLike(x) b = RandomNormalLike(x)", "a = local.Next(x) b = local.Next(x)",
        "a = Mul(x, float[2]{2, 3}) b = Mul(x, float[2]{2, 3})"}) {
    expect_kept(graph("float[2] x", "float[2]", fmt::format("{} y = Sub(a, b)", pair)));
  }
}

}  // namespace
}  // namespace planish
