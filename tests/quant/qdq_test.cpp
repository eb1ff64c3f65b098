#include "quant/qdq.h"

#include <fmt/ranges.h>

#include "support/quantization.h"

namespace planish {
namespace {

// The operators from the model's input to its output, along first operands.
std::string chain(const Model& model) {
  std::vector<std::string> ops;
  for (const Node* node = model.graph().outputs[0]->producer; node; node = node->inputs[0]->producer)
    ops.insert(ops.begin(), node->is("QuantizeLinear")     ? "Q"
                            : node->is("DequantizeLinear") ? "DQ"
                                                           : node->op);
  return fmt::format("{}", fmt::join(ops, " "));
}

Model quantized(std::string_view body, Processor processor = Processor::any) {
  const Quantizable net(fmt::format(R"(g (float[1,4,4,4] x, float[4,4,1,1] W, float[4] B, float[4,4] M)
      => (float[1,4,4,4] y) <float one = {{1}}, float two = {{2}}> {{ {} }})",
                                    body),
                        processor);
  return net.quantize(net.place());
}

const Node& named(const Model& model, std::string_view name) {
  for (const Node& node : model.graph().nodes) {
    if (node.name == name) return node;
  }
  throw std::out_of_range(fmt::format("no node is named '{}'", name));
}

TEST(Qdq, ARangeFromZeroTakesThePlaceOfARelu) {
  EXPECT_EQ(chain(quantized("a = Conv(x, W)  y = Relu(a)")), "Q DQ Conv Q DQ");
}

TEST(Qdq, AClampThatNoRangeEnforcesStays) {
  const Model model = quantized("a = Conv(x, W)  y = Clip(a, one, two)");
  EXPECT_EQ(chain(model), "Q DQ Conv Q DQ Clip Q DQ");
  const auto [low, high] = std::ranges::minmax(run(model, SeededData(model, 1).feed(0))[0].to_doubles());
  EXPECT_NEAR(low, 1, 0.01);
  EXPECT_NEAR(high, 2, 0.01);
}

TEST(Qdq, AMatrixProductEndsInFloat) {
  EXPECT_EQ(chain(quantized("a = MatMul(x, M)  b = Add(a, B)  y = Tanh(b)")), "Q DQ MatMul Add Tanh");
}

TEST(Qdq, AFloatReaderOfAFloatTensorGetsItUnrounded) {
  EXPECT_EQ(chain(quantized("t = Tanh(x)  a = Conv(t, W)  y = Sub(t, a)")), "Tanh Sub");
}

TEST(Qdq, ABiasIsInt32OnTheProductOfBothScales) {
  const Model model = quantized(R"(["conv"] y = Conv(x, W, B))");
  const auto stored = [&](size_t operand, size_t part) {
    return *named(model, "conv").inputs[operand]->producer->constant_input(part);
  };
  EXPECT_EQ(stored(1, 0).dtype(), DType::int8);
  EXPECT_EQ(stored(2, 0).dtype(), DType::int32);
  for (size_t channel = 0; channel < 4; ++channel) {
    EXPECT_EQ(stored(2, 1).values<float>()[channel],
              stored(0, 1).values<float>()[0] * stored(1, 1).values<float>()[channel]);
  }
  EXPECT_FALSE(values_by_name(model).contains("W"));
}

TEST(Qdq, ActivationsAreSignedOnlyForArm) {
  const auto zero_point = [](Processor processor) {
    return *named(quantized("a = Conv(x, W)  y = Relu(a)", processor), "y/quantize").constant_input(2);
  };
  EXPECT_EQ(zero_point(Processor::any), Tensor::scalar<uint8_t>(0));
  EXPECT_EQ(zero_point(Processor::arm), Tensor::scalar<int8_t>(-128));
}

}  // namespace
}  // namespace planish
