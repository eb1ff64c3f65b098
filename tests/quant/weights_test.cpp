#include "quant/weights.h"

#include <cmath>

#include "support/errors.h"
#include "support/quantization.h"

namespace planish {
namespace {

using testing::ElementsAre;

QuantizedWeights rounded(std::string_view text, const WeightOptions& options = {},
                         Processor processor = Processor::any) {
  const Quantizable layer(text, processor);
  const Kernel kernel = layer.place().kernels().at(0);
  return round_to_nearest(
      kernel, kernel.weights(),
      choose_grid(kernel, kernel.weights(), {0.5F, 0}, options, layer.target.description.arithmetic));
}

std::string matrix(std::string_view node, std::string_view weights, std::string_view bias = "0, 0") {
  return fmt::format(
      "g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {{{}}}, float[2] b = {{{}}}> {{ {} }}", weights,
      bias, node);
}

TEST(Weights, EachOutputChannelHasItsOwnScale) {
  const auto by_column = rounded(matrix("y = MatMul(x, w)", "64, 2, -32, -128"));
  EXPECT_THAT(by_column.grid.scales, ElementsAre(1, 2));
  EXPECT_THAT(by_column.codes.to_int64s(), ElementsAre(64, 1, -32, -64));

  const auto by_row = rounded(matrix("y = Gemm<transB = 1>(x, w, b)", "64, 2, -32, -128"));
  EXPECT_THAT(by_row.grid.scales, ElementsAre(1, 2));
  EXPECT_THAT(by_row.codes.to_int64s(), ElementsAre(64, 2, -16, -64));
}

TEST(Weights, PerTensorSharesTheWidestScale) {
  const auto weights = rounded(matrix("y = MatMul(x, w)", "64, 2, -32, -128"), {.per_channel = false});
  EXPECT_THAT(weights.grid.scales, ElementsAre(2, 2));
  EXPECT_THAT(weights.codes.to_int64s(), ElementsAre(32, 1, -16, -64));
}

TEST(Weights, AsymmetricCodesUseBothEndsOfTheLimit) {
  const auto weights =
      rounded(matrix("y = MatMul(x, w)", "96, 0, -32, 8"), {.per_channel = false, .symmetric = false});
  EXPECT_EQ(weights.grid.zero_point, -32);
  EXPECT_THAT(weights.codes.to_int64s(), ElementsAre(64, -32, -64, -24));
}

TEST(Weights, TheLimitFollowsTheProcessorAndTheKindOfConvolution) {
  const auto reach = [](int inputs_each, int outputs, int groups, Processor processor) {
    const auto text = fmt::format(
        "g (float[1,{},3,3] x, float[{},{},3,3] W) => (float[1,{},1,1] y) {{ y = Conv<group = {}>(x, W) }}",
        inputs_each * groups, outputs, inputs_each, outputs, groups);
    const auto [low, high] = std::ranges::minmax(rounded(text, {}, processor).codes.to_int64s());
    return std::max(-low, high);
  };
  EXPECT_EQ(reach(4, 4, 1, Processor::any), 64);
  EXPECT_EQ(reach(4, 4, 1, Processor::x86_avx2), 64);
  EXPECT_EQ(reach(4, 4, 1, Processor::x86_vnni), 127);
  EXPECT_EQ(reach(4, 4, 1, Processor::arm), 127);
  EXPECT_EQ(reach(1, 4, 4, Processor::any), 127);
  EXPECT_EQ(reach(1, 8, 4, Processor::any), 64);
  EXPECT_EQ(reach(2, 4, 2, Processor::any), 64);
}

TEST(Weights, AScaleWidensUntilTheBiasFits) {
  const auto weights = rounded(matrix("y = Gemm(x, w, b)", "1e-9, 64, 0, 0", "5, 5"));
  EXPECT_FLOAT_EQ(5 / (0.5F * weights.grid.scales[0]), 1 << 30);
  EXPECT_EQ(weights.grid.scales[1], 1);
}

TEST(Weights, ZerosGetAPositiveScale) {
  for (const bool symmetric : {true, false}) {
    const auto weights = rounded(matrix("y = MatMul(x, w)", "0, 0, 0, 0"), {.symmetric = symmetric});
    EXPECT_THAT(weights.grid.scales, testing::Each(testing::Gt(0)));
    EXPECT_THAT(weights.codes.to_int64s(), testing::Each(weights.grid.zero_point));
  }
}

TEST(Weights, ThatAreNotFiniteAreRefusedByName) {
  for (const auto* weights : {"inf, 1, 1, 1", "1, -inf, 1, 1", "nan, 1, 1, 1", "1, 1, 1, nan"}) {
    for (const auto* node : {R"(["fc"] y = Gemm(x, w))", R"(["fc"] y = Gemm<transB = 1>(x, w))"}) {
      EXPECT_THAT([&] { rounded(matrix(node, weights)); }, fails_with("'fc'", "not finite")) << weights;
    }
  }
}

}  // namespace
}  // namespace planish
