#include <gmock/gmock.h>

#include "support/models.h"

namespace planish {
namespace {

std::string shape_of(std::string_view text, const std::string& name) {
  const Model model = normalized(text);
  const auto& dims = values_by_name(model).at(name)->type.dims;
  return dims ? to_string(*dims) : "unknown";
}

TEST(Shapes, ReshapeCancelsSymbols) {
  constexpr std::string_view windows = R"(g (float[N,14,14,8] x) => (float[?,?,?] y)
      <int64[3] split = {-1, 49, 8}, int64[3] join = {-1, 196, 8}> { w = Reshape(x, split) y = Reshape(w, join) })";
  EXPECT_EQ(shape_of(windows, "w"), "[4*N, 49, 8]");
  EXPECT_EQ(shape_of(windows, "y"), "[N, 196, 8]");
}

TEST(Shapes, FollowShapesThatTheModelComputes) {
  EXPECT_EQ(shape_of(R"(g (float[N,T,8] x) => (float[?,?,?] y)
      <int64[1] zero = {0}, int64[1] one = {1}, int64[1] heads = {2}, int64[1] others = {-1}> {
      s = Shape(x) n = Gather(s, zero) t = Slice(s, one, heads) nh = Mul(n, heads)
      target = Concat<axis = 0>(nh, t, others) y = Reshape(x, target) })",
                     "y"),
            "[2*N, T, 4]");
}

TEST(Shapes, FreeSizesOutliveSlicesThatAreBroadcastBack) {
  constexpr std::string_view text = R"(g (float[N,S] x, float[1,9] Table) => (float[?,?] y)
      <int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] open = {9223372036854775807}> {
      s = Shape<start = 1>(x) head = Slice(Table, zero, s, one) a = Add(x, head)
      tail = Slice(a, last, open, one) d = Div(a, tail) y = Flatten<axis = 0>(d) })";
  EXPECT_EQ(shape_of(text, "head"), "[1, #9<S]");
  EXPECT_EQ(shape_of(text, "y"), "[1, N*S]");
}

TEST(Shapes, AConvolutionKeepsTheSizesThatItPadsFor) {
  const std::string shape = shape_of(R"(g (float[N,2,H,W] x, float[4,2,3,3] K) => (float[?,?,?,?] y) {
      y = Conv<pads = [1, 1, 1, 1], dilations = [1, 2]>(x, K) })",
                                     "y");
  EXPECT_THAT(shape, testing::StartsWith("[N, 4, H, #"));
}

TEST(Shapes, StaleDeclarationsAreNotBelieved) {
  EXPECT_EQ(shape_of("g (float[N,4] x) => (float[1,4] y) <float[1,4] h> { h = Relu(x) y = Abs(h) }", "h"),
            "[N, 4]");
}

TEST(Shapes, PlaceholderNamesDoNotMakeDimensionsEqual) {
  const Model model =
      normalized("g (float[None,4] a, float[None,4] b) => (float[?,4] y) { y = Concat<axis=0>(a, b) }");
  const Values& inputs = model.graph().inputs;
  EXPECT_FALSE(inputs[0]->type.dims->front().same_as(inputs[1]->type.dims->front()));
  EXPECT_EQ(to_string(*model.signature().inputs[0].type.dims), "[?, 4]");
}

TEST(Shapes, ALoopBodyMayNotRelyOnItsFirstShape) {
  EXPECT_EQ(shape_of(R"(g (float[1] x, int64 n, bool c) => (float[?] y) {
      y = Loop(n, c, x) <body = b (int64 i, bool go, float[1] grown) => (bool on, float[?] next) {
        on = Identity(go) next = Concat<axis = 0>(grown, x) }> })",
                     "grown"),
            "unknown");
}

TEST(Shapes, CeilModePoolsAgreeWithTheRuntime) {
  constexpr std::string_view pool = R"(g (float[1,1,2,2] x) => (float[?,?,?,?] y) {
      y = MaxPool<kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1>(x) })";
  EXPECT_EQ(shape_of(pool, "y"),
            to_string(run(model_from(pool), {Tensor::zeros(DType::float32, {1, 1, 2, 2})})[0].shape()));
}

}  // namespace
}  // namespace planish
