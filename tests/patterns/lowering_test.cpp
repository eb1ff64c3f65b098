#include "patterns/cases.h"
#include "rewrite/equivalence.h"

namespace planish {
namespace {

void expect_lowered(const std::string& text, std::string_view formula) {
  SCOPED_TRACE(text);
  expect_rewrite(lowering_patterns(), text, fmt::format("y = {}", formula));
}

std::string normed(std::string_view inputs, std::string_view output, std::string_view layer) {
  return graph(fmt::format("{}, float[12] G, float[12] B, float[12] M, float[12] Var", inputs), output,
               fmt::format("{} y = BatchNormalization<epsilon = 0.1>(c, G, B, M, Var)", layer));
}

TEST(Lowering, FoldsBatchNormIntoConvolutions) {
  expect_lowered(normed("float[N,4,5] x, float[12,2,3] W", "float[N,12,3]", "c = Conv<group = 2>(x, W, M)"),
                 "Conv<group=2>(x, float32[12, 2, 3], float32[12])");
  expect_lowered(
      normed("float[N,6,2,2] x, float[6,4,2,2] W", "float[N,12,3,3]", "c = ConvTranspose<group = 3>(x, W)"),
      "ConvTranspose<group=3>(x, float32[6, 4, 2, 2], float32[12])");
}

TEST(Lowering, FoldsBatchNormIntoLinearLayers) {
  expect_lowered(normed("float[N,3] x, float[12,3] W", "float[N,12]", "c = Gemm<transB = 1>(x, W, float{2})"),
                 "Gemm<transB=1>(x, float32[12, 3], float32[12])");
  expect_lowered(normed("float[N,3] x, float[3,12] W", "float[N,12]", "c = MatMul(x, W)"),
                 "Add(MatMul(x, float32[3, 12]), float32[12])");
  expect_untouched(lowering_patterns(),
                   normed("float[N,12,3] x, float[3,12] W", "float[N,12,12]", "c = MatMul(x, W)"));
}

TEST(Lowering, SaysWhyABatchNormStays) {
  expect_refusal(lowering_patterns(),
                 normed("float[N,4,5] x, float[12,4,1] w", "float[N,12,5]", "c = Conv(x, w)"),
                 Why::not_constant, "'w' of node");
  expect_refusal(
      lowering_patterns(),
      graph("float[N,2,5] x, float[2,2,1] W, float[2] Var", "float[N,2,5]",
            "c = Conv(x, W) y, m, v = BatchNormalization<training_mode = 1>(c, Var, Var, Var, Var)"),
      Why::training_mode, "each batch");
}

std::string after_linear(std::string_view node) {
  return graph("float[N,2,1] x", "float[N,2,2]",
               fmt::format("m = MatMul(x, float[1,2]{{1, 2}}) a = Add(m, float[2]{{3, 4}}) y = {}", node));
}

TEST(Lowering, FoldsScalesAndShifts) {
  expect_lowered(after_linear("Mul(float[2]{2, 3}, a)"), "Add(MatMul(x, [[2, 6]]), [6, 12])");
  expect_lowered(after_linear("Div(a, float{2})"), "Add(MatMul(x, [[0.5, 1]]), [1.5, 2])");
  expect_lowered(after_linear("Add(a, float[1,1,2]{1, 2})"), "Add(MatMul(x, [[1, 2]]), [4, 6])");
  expect_lowered(after_linear("Sub(a, float{1})"), "Add(MatMul(x, [[1, 2]]), [2, 3])");
  expect_lowered(after_linear("Sub(float{1}, a)"), "Add(MatMul(x, [[-1, -2]]), [-2, -3])");
  expect_untouched(lowering_patterns(), after_linear("Mul(a, float[2,1]{2, 3})"));
  expect_untouched(lowering_patterns(), after_linear("Div(float{2}, a)"));
  expect_refusal(lowering_patterns(), after_linear("Div(a, float[2]{1, 0})"), Why::unsupported_type,
                 "finite");
}

TEST(Lowering, MakesGemmPlain) {
  const auto gemm = [](std::string_view settings, std::string_view bias) {
    return graph("float[2,1] x", "float[2,2]",
                 fmt::format("y = Gemm{}(x, float[1,2]{{1, 2}}, {})", settings, bias));
  };
  expect_lowered(gemm("<alpha = 2.0, beta = 3.0>", "float[2]{1, 2}"), "Gemm(x, [[2, 4]], [3, 6])");
  expect_lowered(gemm("", "float[1,2]{1, 2}"), "Gemm(x, [[1, 2]], [1, 2])");
  expect_lowered(gemm("", "float{5}"), "Gemm(x, [[1, 2]], [5, 5])");
  expect_refusal(lowering_patterns(), gemm("", "float[2,1]{1, 2}"), Why::unsupported_attribute, "[2, 1]");
}

TEST(Lowering, KeepsNamesGroupsAndSharedWeights) {
  const Model model =
      model_from(graph("float[N,9,2] x, float[9,9,1] W, float[9] Var, float[9,1] S", "float[N,9,2]", R"(
      [first] c = Conv(x, W) b = BatchNormalization(c, Var, Var, Var, Var) s = Mul(b, S)
      [second] d = Conv(s, W) y = Relu(d))"));
  const Model lowered = through_all_phases(model).model;
  EXPECT_EQ(formula(lowered),
            "y = FusedConvAct_0:Relu(FusedConvAct_0:Conv(FusedConvBN_0:Conv(x, float32[9, 9, 1], "
            "float32[9]), float32[9, 9, 1]))");
  EXPECT_EQ(lowered.graph().nodes.front().name, "first");
  EXPECT_EQ(require_same_results(onnxruntime(), model, lowered).skipped, "");
}

}  // namespace
}  // namespace planish
