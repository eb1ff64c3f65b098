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
  rule.doubt = {Doubt::Kind::disputed,
                "a depthwise convolution is bound by memory, and reformatting costs more than INT8 saves"};
  return rule;
}

// Tensor cores take 16 channels at a time. In INT8 a wide side is enough for a convolution, as in a stem.
bool is_small(const Node& layer, bool fp8) {
  constexpr int64_t tile = 16;
  constexpr int64_t largest_fp8_window = 32;
  const Tensor* weights = layer.constant_input(1);
  if (!weights || weights->rank() < 2 || weights->size() == 0) return false;
  const auto [narrow, wide] = std::minmax(weights->shape()[0], weights->shape()[1]);
  if (weights->rank() == 2) return narrow < tile;
  return fp8 ? narrow <= tile || weights->size() / narrow / wide > largest_fp8_window : wide < tile;
}

void add_weighted(std::vector<KernelRule>& rules, const std::string& name, const Expr& expr, bool fp8) {
  KernelRule small = weighted(name + "-small", expr);
  small.pattern = std::move(small.pattern).check([fp8](const Match& match) {
    const Node& layer = match.node(kernel_main);
    return Verdict::accept_if(obstacle(layer, match.opset()).empty() && is_small(layer, fp8));
  });
  small.doubt = {Doubt::Kind::small, "it has too few channels to gain on tensor cores"};
  rules.insert(rules.end(), {small, weighted(name, expr)});
}

KernelRule follower(const std::string& name, const Expr& expr, Role role) {
  const auto is_float32 = [](const Value& result) { return result.type.dtype == DType::float32; };
  return {Pattern(name, expr.where(is_float32).as(kernel_main)), role, true};
}

}  // namespace

std::vector<KernelRule> kernels(bool fp8) {
  std::vector rules{depthwise()};
  add_weighted(rules, "int8-conv", convolution().as(kernel_main), fp8);
  add_weighted(rules, "int8-gemm", op("Gemm", {rest()}).as(kernel_main), fp8);
  add_weighted(rules, "int8-matmul", matmul_with_bias(), fp8);
  if (!fp8)
    rules.push_back(follower("int8-pool", op_among({"GlobalAveragePool", "AveragePool"}, {any_value()}),
                             Role::averaging));
  rules.insert(rules.end(), {follower("int8-residual", residual_add(any_value()), Role::residual),
                             follower("fused",
                                      op_among({"Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid",
                                                "HardSwish", "Gelu", "Tanh", "Mul", "MaxPool", "Concat",
                                                "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose"},
                                               {any_value(), rest()}),
                                      Role::passing),
                             without_integer_form(obstacle)});
  return rules;
}

}  // namespace planish::tensorrt
