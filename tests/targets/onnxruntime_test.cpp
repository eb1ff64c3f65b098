#include "targets/onnxruntime/target.h"

#include "support/errors.h"
#include "support/quantization.h"
#include "support/rewrites.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

std::vector<Finding> findings(std::string_view text, int64_t opset = 20) {
  return make_target(default_target, Processor::any).check(normalized(text, opset));
}

TEST(Targets, AnUnknownOneListsTheOthers) {
  EXPECT_THAT([] { make_target("abacus", Processor::any); }, fails_with("'abacus'", "onnxruntime"));
}

TEST(OnnxRuntimeKernels, SayWhyALayerHasNoIntegerForm) {
  const auto reason = [](std::string_view node) {
    const Quantizable net(fmt::format(
        "g (float[4,4] x, float[4] b, float[4,4] W, float[4,1] Column, float[1,4,4] Stack) => (y) {{ {} }}",
        node));
    return net.kernels.at(0).role == Role::floating ? net.kernels[0].reason : "";
  };
  EXPECT_EQ(reason("y = Gemm(x, W)"), "");
  EXPECT_EQ(reason("y = Gemm(x, W, b)"), "its bias is not constant");
  EXPECT_EQ(reason("y = Gemm(x, W, Column)"), "its bias is not one number a channel");
  EXPECT_EQ(reason("y = Gemm<alpha = 2.0>(x, W)"), "it scales its product or bias");
  EXPECT_EQ(reason("y = Gemm<transA = 1>(x, W)"), "it transposes its input");
  EXPECT_EQ(reason("y = MatMul(x, Stack)"), "its weights are not a matrix");
  EXPECT_EQ(reason("y = MatMul(W, x)"), "its second input is not constant");
}

TEST(OnnxRuntimeConversions, ASpatialMeanBecomesAPool) {
  const auto mean = [](std::string_view axes, std::string_view result, int keep) {
    return fmt::format(
        "g (float[1,2,3,3] x) => (float[{}] y) <int64[2] axes = {{{}}}> {{ y = ReduceMean<keepdims = {}>(x, "
        "axes) }}",
        result, axes, keep);
  };
  expect_rewrite(onnxruntime_conversions(), mean("-1, -2", "1,2,1,1", 1), "y = GlobalAveragePool(x)");
  expect_rewrite(onnxruntime_conversions(), mean("2, 3", "1,2", 0), "y = Flatten(GlobalAveragePool(x))");
  expect_untouched(onnxruntime_conversions(), mean("1, 2", "1,3", 0));
}

TEST(OnnxRuntimeConversions, APoolLosesDilationsOfOne) {
  expect_rewrite(onnxruntime_conversions(), R"(g (float[1,2,3,3] x) => (float[1,2,2,2] y) {
      y = AveragePool<kernel_shape = [2,2], dilations = [1,1]>(x) })",
                 "y = AveragePool<kernel_shape=[2, 2]>(x)");
}

TEST(OnnxRuntimeCheck, LooksInsideBranches) {
  EXPECT_THAT(findings(R"(g (float[2] x, bool c) => (float[2] y) {
      y = If(c) <then_branch = t () => (float[2] p) { ["odd"] p = local.Mystery(x) },
                 else_branch = e () => (float[2] q) { q = Neg(x) }> })"),
              ElementsAre(FieldsAre(Finding::Severity::error, "odd", "local.Mystery",
                                    HasSubstr("does not know"), HasSubstr("standard operators"))));
}

TEST(OnnxRuntimeCheck, WarnsOfWeightsPast64) {
  const auto product = [](int weight) {
    return findings(fmt::format(
        R"(g (uint8[1,2] x) => (int32[1,1] y) <int8[2,1] w = {{1, {}}}> {{ ["fc"] y = MatMulInteger(x, w) }})",
        weight));
  };
  EXPECT_THAT(product(-64), testing::IsEmpty());
  EXPECT_THAT(product(-65), ElementsAre(FieldsAre(Finding::Severity::warning, "fc", "MatMulInteger",
                                                  HasSubstr("reach 65"), HasSubstr("VNNI"))));
}

}  // namespace
}  // namespace planish
