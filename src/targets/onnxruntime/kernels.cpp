#include "quant/kernel_rules.h"
#include "targets/onnxruntime/target.h"

namespace planish {
namespace {

// Empty if a Conv, Gemm or MatMul can run in integers.
std::string obstacle(const Node& node, int64_t opset) {
  if (!node.is("Conv") && !node.is("Gemm") && !node.is("MatMul")) {
    return fmt::format("ONNX Runtime has no integer kernel for {}", node.op);
  }
  return weights_obstacle(node, opset);
}

KernelRule weighted(const std::string& name, const Expr& expr, bool float_result) {
  return weighted_rule(name, clamped(expr), obstacle, float_result);
}

// QLinearAveragePool has no such attribute, even for dilations of 1.
bool has_no_dilations(const Node& node) { return !node.find<std::vector<int64_t>>("dilations"); }

bool only_moves(const Node& node) {
  return !node.is("Resize") || node.get<std::string>("mode", "nearest") == "nearest";
}

}  // namespace

std::vector<KernelRule> onnxruntime_kernels() {
  return {weighted("int8-conv", op("Conv", {rest()}).as(kernel_main), false),
          weighted("int8-gemm", op("Gemm", {rest()}).as(kernel_main), true),
          weighted("int8-matmul", matmul_with_bias(), true),
          rescaling_rule({"Add", "Mul", "Concat", "Sigmoid", "LeakyRelu", "GlobalAveragePool", "AveragePool"},
                         has_no_dilations),
          lone_hard_sigmoid_rule(),
          moving_rule({"MaxPool", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split",
                       "Resize"},
                      only_moves),
          without_integer_form(obstacle)};
}

}  // namespace planish
