// TensorRT moves each Q up and each DQ down as far as it can, and makes one kernel of what then lies between
// a DQ and a Q. So only the inputs of kernels are quantized, and a pair anywhere else would split one.

#include "patterns/layers.h"
#include "quant/kernel_rules.h"
#include "targets/tensorrt/target.h"

namespace planish::tensorrt {
namespace {

std::string obstacle(const Node& node, int64_t opset) {
  if (!node.is("Conv") && !node.is("ConvTranspose") && !node.is("Gemm") && !node.is("MatMul"))
    return fmt::format("Planish places no quantizers for {} on TensorRT", node.op);
  if (node.is("ConvTranspose") && node.get<int64_t>("group", 1) > 1)
    return "the output channels of a ConvTranspose with groups lie along no single axis of its weights";
  if (node.is("MatMul") && !node.constant_input(1) &&
      !(node.inputs[1]->producer && node.inputs[1]->producer->is("DequantizeLinear")))
    return "it multiplies two activations, and a Q there would split TensorRT's fused attention";
  return weights_obstacle(node, opset);
}

KernelRule weighted(const std::string& name, const Expr& expr) {
  return weighted_rule(name, optionally(clamp, expr), obstacle, true);
}

KernelRule depthwise() {
  const auto is_depthwise = [](const Value& result) {
    const Node& conv = *result.producer;
    return conv.get<int64_t>("group", 1) > 1 && conv.inputs[1]->size(1) == 1;
  };
  KernelRule rule = weighted("int8-depthwise", op("Conv", {rest()}).where(is_depthwise).as(kernel_main));
  rule.usually_float =
      "a depthwise convolution is bound by memory, and reformatting costs more than INT8 saves";
  return rule;
}

KernelRule follower(const std::string& name, const Expr& expr, Role role) {
  const auto is_float32 = [](const Value& result) { return result.type.dtype == DType::float32; };
  return {Pattern(name, expr.where(is_float32).as(kernel_main)), role, true};
}

}  // namespace

std::vector<KernelRule> kernels() {
  return {
      depthwise(),
      weighted("int8-conv", convolution().as(kernel_main)),
      weighted("int8-gemm", op("Gemm", {rest()}).as(kernel_main)),
      weighted("int8-matmul", matmul_with_bias()),
      follower("int8-residual", residual_add(any_value()), Role::residual),
      follower("int8-pool", op_among({"GlobalAveragePool", "AveragePool"}, {any_value()}), Role::averaging),
      follower(
          "fused",
          op_among({"Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Gelu", "Tanh", "Mul",
                    "MaxPool", "Concat", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose"},
                   {any_value(), rest()}),
          Role::passing),
      without_integer_form(obstacle)};
}

}  // namespace planish::tensorrt
