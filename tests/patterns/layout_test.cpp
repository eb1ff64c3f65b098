#include "patterns/cases.h"

namespace planish {
namespace {

std::string before_abs(std::string_view nodes) {
  return graph("float[N,2,4,4] x", "float[A,B,C,D]", fmt::format("{} y = Abs(h)", nodes));
}

TEST(NoOps, AreRemoved) {
  for (const char* nodes :
       {"h = Identity(x)",
        "h = Dropout(x)",
        "h = Dropout(x, float{0.5}, bool{0})",
        "h = Cast<to = 1>(x)",
        "h = CastLike(x, float{1})",
        "d = Cast<to = 11>(x) h = Cast<to = 1>(d)",
        "h = Mul(float{1}, x)",
        "h = Div(x, float[1]{1})",
        "h = Add(x, float[4]{0, 0, 0, 0})",
        "h = Sub(x, float{0})",
        "h = Pow(x, int64{1})",
        "h = Reshape(x, int64[4]{-1, 2, 4, 4})",
        "h = Expand(x, int64[2]{1, 4})",
        "h = Concat<axis = 1>(x)",
        "h = Slice(x, int64[1]{0}, int64[1]{9223372036854775807})",
        "h = Slice(x, int64[1]{-9}, int64[1]{9}, int64[1]{1})",
        "h = Pad(x, int64[8]{0, 0, 0, 0, 0, 0, 0, 0})",
        "h = Split<num_outputs = 1>(x)",
        "h = Transpose<perm = [0, 1, 2, 3]>(x)",
        "h = MaxPool<kernel_shape = [1, 1]>(x)",
        "n = Neg(x) h = Neg(n)",
        "h = Where(bool{0}, float{7}, x)",
        "e = Slice(x, int64[1]{0}, int64[1]{0}, int64[1]{1}) h = Concat<axis = 1>(e, x)"}) {
    expect_simplified(before_abs(nodes), "Abs(x)");
  }
}

TEST(NoOps, AreRemovedWhereSettingsAreAttributes) {
  for (const char* nodes : {"h = Slice<starts = [0], ends = [2], axes = [1]>(x)", "h, mask = Dropout(x)",
                            "h = Pad<pads = [0, 0, 0, 0, 0, 0, 0, 0]>(x)"}) {
    expect_simplified(before_abs(nodes), "Abs(x)", 9);
  }
}

TEST(NoOps, LookalikesStay) {
  for (const char* nodes :
       {"h = Sub(float{0}, x)", "h = Div(float{1}, x)", "h = Mul(x, float[4]{1, 1, 1, 2})",
        "h = Add(x, float[3,1,1,1]{0, 0, 0})", "d = Cast<to = 10>(x) h = Cast<to = 1>(d)",
        "h = Slice(x, int64[1]{-1}, int64[1]{-9}, int64[1]{1}, int64[1]{-1})",
        "h = Slice(x, int64[1]{0}, int64[1]{1000})", "h = Pad(x, int64[8]{0, 0, 0, 1, 0, 0, 0, -1})",
        "h = Transpose<perm = [0, 1, 3, 2]>(x)", "h = MaxPool<kernel_shape = [1, 1], strides = [2, 2]>(x)"}) {
    expect_kept(before_abs(nodes));
  }
}

TEST(NoOps, ADropoutWhoseMaskIsUsedStays) {
  expect_refused(graph("float[2] x", "bool[2]", "h, y = Dropout(x)"), Why::changes_shape, "'y' is used");
}

TEST(Transposes, Merge) {
  expect_simplified(before_abs("t = Transpose<perm = [0, 2, 3, 1]>(x) h = Transpose<perm = [0, 3, 1, 2]>(t)"),
                    "Abs(x)");
  expect_simplified(before_abs("t = Transpose<perm = [0, 2, 3, 1]>(x) h = Transpose(t)"),
                    "Abs(Transpose<perm=[1, 3, 2, 0]>(x))");
}

TEST(Transposes, CancelAcrossElementwiseOperators) {
  expect_simplified(graph("float[N,2,3,4] x, float[N,2,3,4] z", "float[N,2,3,4]", R"(
      a = Transpose<perm = [0, 2, 3, 1]>(x) b = Transpose<perm = [0, 2, 3, 1]>(z) c = Add(a, float[2]{1, 2})
      s = Sigmoid(c) m = Mul(c, s) r = Sub(m, b) y = Transpose<perm = [0, 3, 1, 2]>(r))"),
                    "Sub(Mul(Add(x, [[[[1, 2]]]]), Sigmoid(Add(x, [[[[1, 2]]]]))), z)");
}

TEST(Transposes, StayWhereNothingCancels) {
  expect_kept(before_abs("t = Transpose<perm = [0, 2, 3, 1]>(x) h = Relu(t)"));
  expect_kept(before_abs(
      "t = Transpose<perm = [0, 1, 3, 2]>(x) s = Add(t, x) h = Transpose<perm = [0, 1, 3, 2]>(s)"));
  expect_kept(before_abs(
      "t = Transpose<perm = [0, 1, 3, 2]>(x) s = Softmax(t) h = Transpose<perm = [0, 1, 3, 2]>(s)"));
}

TEST(Transposes, NeedNoFlatBatch) {
  const auto swapped = [](std::string_view flat) {
    return graph("float[N,2,3,4] x", "float[N,2,4,3]",
                 fmt::format("f = Reshape(x, int64[3]{{{}}}) t = Transpose<perm = [0, 2, 1]>(f) y = "
                             "Reshape(t, int64[4]{{-1, 2, 4, 3}})",
                             flat));
  };
  expect_simplified(swapped("-1, 3, 4"), "Transpose<perm=[0, 1, 3, 2]>(x)");
  expect_kept(swapped("-1, 6, 4"));
}

TEST(Reshapes, ChainsBecomeOne) {
  expect_simplified(graph("float[N,2,3] x", "float[N,6,1]", "f = Flatten(x) y = Unsqueeze(f, int64[1]{2})"),
                    "Reshape(x, [0, 6, 1])");
  expect_simplified(graph("float[N,S] x", "float[N,S]",
                          "u = Unsqueeze<axes = [0]>(x) s = Squeeze<axes = [0]>(u) y = Abs(s)"),
                    "Abs(x)", 11);
  expect_simplified(
      graph("float[N,1,1,5] x", "float[N,5]", "t = Transpose<perm = [0, 3, 1, 2]>(x) y = Flatten(t)"),
      "Reshape(x, [0, 5])");
}

TEST(Reshapes, LeaveASoftmaxOverTheLastAxis) {
  const auto flattened = [](int axis) {
    return graph(
        "float[N,S,S] x", "float[N,S,S]",
        fmt::format("s = Shape(x) f = Flatten<axis = {}>(x) m = Softmax(f) y = Reshape(m, s)", axis));
  };
  expect_simplified(flattened(2), "Softmax<axis=-1>(x)");
  expect_refused(flattened(1), Why::unknown_shape, "only known at run time");
}

TEST(Reshapes, AZeroKeepsItsMeaning) {
  expect_simplified(
      graph("float[4,6] x", "float[8,3]", "a = Reshape(x, int64[3]{8, 3, 1}) y = Reshape(a, int64[2]{0, 0})"),
      "Reshape(x, [8, 3])");
  expect_kept(graph("float[N,S] x", "float[A,B,C,D]",
                    "a = Unsqueeze(x, int64[1]{0}) y = Reshape(a, int64[4]{0, 0, 0, 1})"));
  expect_kept(graph("float[3,0,0] x", "float[0,0,3,1]",
                    "a = Reshape<allowzero = 1>(x, int64[3]{0, 0, 3}) y = Unsqueeze(a, int64[1]{3})"));
}

TEST(Sequences, APartOfASplitIsASlice) {
  const auto part = [](std::string_view split, int position) {
    return graph(
        "float[N,5] x", "float[A,B]",
        fmt::format("s = SplitToSequence<axis = 1>({}) y = SequenceAt(s, int64{{{}}})", split, position));
  };
  expect_simplified(part("x, int64{2}", 1), "Slice(x, [2], [4], [1])");
  expect_simplified(part("x, int64{2}", -1), "Slice(x, [4], [6], [1])");
  expect_simplified(part("x, int64[2]{1, 4}", -1), "Slice(x, [1], [5], [1])");
  expect_simplified(part("x", 3), "Slice(x, [3], [4], [1])");
  expect_simplified(graph("float[N,5] x", "float[N]",
                          "s = SplitToSequence<axis = 1, keepdims = 0>(x) y = SequenceAt(s, int64{3})"),
                    "Gather<axis=1>(x, 3)");
  expect_refused(graph("float[N] x", "float[1]", "s = SplitToSequence(x) y = SequenceAt(s, int64{-1})"),
                 Why::unknown_shape, "number of parts");
  expect_refused(
      graph("float[N] x, int64 n", "float[A]", "s = SplitToSequence(x, n) y = SequenceAt(s, int64{0})"),
      Why::not_constant, "'n'");
}

TEST(Sequences, AMemberIsTakenDirectly) {
  expect_simplified(
      graph("float[2] x", "float[2]", "a = Abs(x) s = SequenceConstruct(x, a) y = SequenceAt(s, int64{-1})"),
      "Abs(x)");
}

std::string padded_conv(std::string_view pad, std::string_view settings = "") {
  return graph("float[N,2,5,5] x, float[3,2,3,3] W", "float[A,B,C,D]",
               fmt::format("p = {} y = Conv{}(p, W)", pad, settings));
}

TEST(Absorption, ZeroPaddingMovesIntoConv) {
  expect_simplified(padded_conv("Pad(x, int64[8]{0, 0, 1, 2, 0, 0, 3, 4})", "<pads = [1, 0, 0, 1]>"),
                    "Conv<pads=[2, 2, 3, 5]>(x, float32[3, 2, 3, 3])");
  expect_simplified(padded_conv("Pad(x, int64[2]{1, 2}, float{0}, int64[1]{-1})", R"(<auto_pad = "VALID">)"),
                    "Conv<pads=[0, 1, 0, 2]>(x, float32[3, 2, 3, 3])");
  expect_simplified(padded_conv("Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1]>(x)"),
                    "Conv<pads=[1, 1, 1, 1]>(x, float32[3, 2, 3, 3])", 10);
}

TEST(Absorption, OtherPaddingStays) {
  const Why why = Why::unsupported_attribute;
  expect_refused(padded_conv("Pad(x, int64[8]{0, 0, 1, 1, 0, 0, 1, 1}, float{2})"), why,
                 "other values than zero");
  expect_refused(padded_conv(R"(Pad<mode = "edge">(x, int64[8]{0, 0, 1, 1, 0, 0, 1, 1}))"), why,
                 "other values than zero");
  expect_refused(padded_conv("Pad(x, int64[8]{0, 0, -1, 1, 0, 0, 1, 1})"), why, "crops");
  expect_refused(padded_conv("Pad(x, int64[8]{1, 0, 0, 0, 0, 0, 0, 0})"), why, "the batch");
  expect_refused(padded_conv("Pad(x, int64[8]{0, 0, 1, 1, 0, 0, 1, 1})", R"(<auto_pad = "SAME_UPPER">)"), why,
                 "SAME_UPPER");
}

TEST(Absorption, ABiasMovesIntoConv) {
  const auto biased = [](std::string_view bias) {
    return graph("float[N,5,2,2] x, float[2,5,1,1] W", "float[N,2,2,2]",
                 fmt::format("c = Conv(x, W, float[2]{{1, 2}}) y = Add({}, c)", bias));
  };
  expect_simplified(biased("float[2,1,1]{10, 20}"), "Conv(x, float32[2, 5, 1, 1], [11, 22])");
  expect_kept(biased("float[2]{10, 20}"));
}

TEST(Absorption, AFrozenBatchNormIsOneAgain) {
  const auto frozen = [](std::string_view dims) {
    return graph(
        "float[N,5,2,2] x, float[2,5,1,1] W", "float[N,2,2,2]",
        fmt::format("c = Conv(x, W) m = Mul(c, float[{}]{{2, 3}}) y = Add(m, float[2,1,1]{{4, 5}})", dims));
  };
  expect_simplified(
      frozen("1,2,1,1"),
      "BatchNormalization<epsilon=1.526e-05>(Conv(x, float32[2, 5, 1, 1]), [2, 3], [4, 5], [0, 0], [1, 1])");
  expect_kept(frozen("2,1"));
}

TEST(Absorption, MatMulAndBiasBecomeGemm) {
  constexpr std::string_view nodes = "[fc] m = MatMul(x, W) y = Add(m, float[2]{1, 2})";
  const Model model =
      rewrite(simplification_patterns(), model_from(graph("float[N,5] x, float[5,2] W", "float[N,2]", nodes)))
          .model;
  EXPECT_EQ(formula(model), "y = Gemm(x, float32[5, 2], [1, 2])");
  EXPECT_EQ(model.graph().nodes.front().name, "fc");
  expect_kept(graph("float[N,3,5] x, float[5,2] W", "float[N,3,2]", nodes));
  expect_kept(
      graph("int32[N,5] x, int32[5,2] W", "int32[N,2]", "m = MatMul(x, W) y = Add(m, int32[2]{1, 2})"));
}

}  // namespace
}  // namespace planish
