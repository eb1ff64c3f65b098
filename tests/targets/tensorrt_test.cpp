#include "support/quantization.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr Scheme signed_codes{.activations = {.symmetric = true, .centred = true}};

std::vector<std::string> quantized_reads(std::string_view nodes) {
  const Quantizable net(
      fmt::format(R"(g (float[1,4,6,6] x, float[4,4,1,1] A, float[4,4,1,1] B, float[4,4,1,1] C,
      float[4,4,1,1] D, float[4,1,1,1] Depth) => (float[?,?,?,?] y) {{ {} }})",
                  nodes),
      Processor::any, "tensorrt");
  const Model model = net.quantize(net.place(), signed_codes);
  EXPECT_THAT(net.target.check(model), IsEmpty());
  std::vector<std::string> reads;
  for (const Node& node : model.graph().nodes) {
    for (const Value* input : node.inputs) {
      if (!input->producer || !input->producer->is("DequantizeLinear")) continue;
      const Value& source = *input->producer->inputs[0]->producer->inputs[0];
      if (!source.constant()) reads.push_back(fmt::format("{} of {}", node.op, source.name.substr(0, 1)));
    }
  }
  return reads;
}

TEST(TensorRtPlacement, QuantizesInputsAndLeavesResultsAlone) {
  EXPECT_THAT(quantized_reads(
                  "a = Conv(x, A) r = Relu(a) p = MaxPool<kernel_shape = [2,2]>(r) y = ConvTranspose(p, B)"),
              ElementsAre("Conv of x", "ConvTranspose of p"));
}

TEST(TensorRtPlacement, GivesTheAddToTheLongerBranchAndQuantizesTheOther) {
  for (const char* sum : {"s = Add(b, c)", "s = Add(c, b)"}) {
    EXPECT_THAT(quantized_reads(fmt::format(
                    "a = Conv(x, A) b = Conv(a, B) c = Conv(x, C) {} r = Relu(s) y = Conv(r, D)", sum)),
                ElementsAre("Conv of x", "Conv of a", "Conv of x", "Add of c", "Conv of r"));
  }
}

TEST(TensorRtPlacement, LeavesAnAddOrAPoolThatNoIntegerKernelFollows) {
  EXPECT_THAT(quantized_reads("a = Conv(x, A) s = Add(a, x) y = GlobalAveragePool(s)"),
              ElementsAre("Conv of x"));
  EXPECT_THAT(quantized_reads("a = Conv(x, A) s = Add(a, x) p = GlobalAveragePool(s) y = Conv(p, B)"),
              ElementsAre("Conv of x", "Add of x", "GlobalAveragePool of s", "Conv of p"));
}

TEST(TensorRtPlacement, LeavesDepthwiseLayersInFloat) {
  EXPECT_THAT(quantized_reads("a = Conv<group = 4>(x, Depth) y = Conv(a, A)"), ElementsAre("Conv of a"));
}

TEST(TensorRtCheck, RefusesTheFormsOfOnnxRuntime) {
  const Quantizable net("g (float[2,4] x, float[4,4] W, float[4] B) => (float[2,4] y) { y = Gemm(x, W, B) }");
  const auto problem = [](const char* text) { return Field(&Finding::problem, HasSubstr(text)); };
  const auto check = make_target("tensorrt", Processor::any).check;
  EXPECT_THAT(check(net.quantize(net.place())),
              ElementsAre(problem("uint8"), problem("uint8"), problem("int32")));
  EXPECT_THAT(check(normalized("g (float[2,2] x) => (float y) { y = Det(x) }")),
              ElementsAre(problem("does not have")));
}

}  // namespace
}  // namespace planish
