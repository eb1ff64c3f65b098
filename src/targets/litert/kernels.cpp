// What XNNPACK runs in INT8.

#include <cmath>

#include "patterns/operands.h"
#include "quant/kernel_rules.h"
#include "targets/litert/lowering.h"
#include "targets/litert/target.h"

namespace planish::litert {
namespace {

std::string obstacle(const Node& node, int64_t opset) {
  if (node.is("MatMul") && !node.constant_input(1) &&
      !is_quantizer(node.inputs[1]->producer ? *node.inputs[1]->producer : node))
    return "it multiplies two activations, and the Softmax that usually follows has no integer kernel";
  if (!is_any(node, {"Conv", "ConvTranspose", "Gemm", "MatMul"}))
    return fmt::format("LiteRT has no integer kernel for {}", node.op);
  return weights_obstacle(node, opset);
}

KernelRule linear(const std::string& name, const Expr& expr) {
  KernelRule rule = weighted_rule(name, clamped(expr), obstacle, false);
  rule.dynamic_from = Dynamic::linear;
  return rule;
}

KernelRule convolution(const std::string& name, const Expr& expr, std::optional<Dynamic> dynamic_from,
                       Doubt doubt = {}) {
  KernelRule rule = weighted_rule(name, clamped(expr.as(kernel_main)), obstacle, false);
  rule.dynamic_from = dynamic_from;
  rule.doubt = std::move(doubt);
  return rule;
}

bool has_one_group(const Value& result) { return result.producer->get<int64_t>("group", 1) == 1; }

// Such a Conv is a Linear on patches, and has float layers after it.
bool embeds_patches(const Value& result) {
  const Tensor* weights = result.producer->constant_input(1);
  return has_one_group(result) && weights && weights->rank() == 4 && weights->shape()[3] > 1 &&
         result.producer->get<Shape>("strides", {}) == Shape{weights->shape()[2], weights->shape()[3]};
}

bool is_wide_depthwise(const Value& result) {
  const Tensor* weights = result.producer->constant_input(1);
  return !has_one_group(result) && weights && weights->rank() == 4 && weights->shape()[1] == 1 &&
         weights->shape()[2] * weights->shape()[3] > most_depthwise_taps;
}

// In integers it is a depthwise convolution, which divides every window by the same count.
bool rescales(const Node& node) {
  if (!node.is("AveragePool")) return true;
  const bool is_padded = std::ranges::any_of(node.get<Integers>("pads", {}), std::identity()) ||
                         node.get<std::string>("auto_pad", "").starts_with("SAME");
  return node.get<int64_t>("ceil_mode", 0) == 0 &&
         (!is_padded || node.get<int64_t>("count_include_pad", 0) != 0);
}

bool keeps_scale(const Node& node) {
  if (node.is("Pad")) return !node.input(2) || single_number(*node.input(2)) == 0;
  if (!node.is("Resize") || node.get<std::string>("mode", "nearest") == "nearest") return true;
  // The file's own bilinear operator takes its scales from the sizes.
  const auto is_whole = [](float scale) { return scale == std::floor(scale); };
  const Tensor* scales = node.constant_input(2);
  return node.get<std::string>("mode", "") == "linear" &&
         (node.input(3) || (scales && std::ranges::all_of(scales->values<float>(), is_whole)));
}

KernelRule concatenation() {
  KernelRule rule = rescaling_rule({"Concat"}, rescales);
  rule.joins_scales = true;
  return rule;
}

// So that the plan has every operator that the file runs on floats.
KernelRule other_floats() {
  const auto computes_floats = [](const Value& result) {
    const Node& node = *result.producer;
    return !is_quantizer(node) && (holds_floats(result) || (node.input(0) && holds_floats(*node.inputs[0])));
  };
  const auto explain = [](const Match& match) {
    return Verdict::accept(fmt::format("XNNPACK runs this {} on floats alone", match.root().op));
  };
  return {
      .pattern = Pattern("float-operator", any_node().where(computes_floats).as(kernel_main)).check(explain),
      .role = Role::floating,
      .is_minor = true};
}

}  // namespace

std::vector<KernelRule> kernels() {
  const Expr conv = op("Conv", {rest()});
  return {
      convolution("int8-patch-conv", conv.where(embeds_patches), Dynamic::linear),
      convolution("int8-conv", conv.where(has_one_group), Dynamic::all),
      convolution(
          "int8-wide-depthwise-conv", conv.where(is_wide_depthwise), {},
          {Doubt::Kind::small,
           "XNNPACK has no quick kernel for so wide a depthwise convolution, and in float it can be split"}),
      convolution("int8-other-conv", op_among({"Conv", "ConvTranspose"}, {rest()}), {}),
      linear("int8-gemm", op("Gemm", {rest()}).as(kernel_main)),
      linear("int8-matmul", matmul_with_bias()),
      rescaling_rule(
          {"Add", "Sub", "Mul", "Sigmoid", "Tanh", "LeakyRelu", "GlobalAveragePool", "AveragePool"},
          rescales),
      concatenation(),
      lone_hard_sigmoid_rule(),
      moving_rule({"MaxPool", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split",
                   "Resize", "Pad", "DepthToSpace", "SpaceToDepth"},
                  keeps_scale),
      without_integer_form(obstacle),
      other_floats()};
}

}  // namespace planish::litert
