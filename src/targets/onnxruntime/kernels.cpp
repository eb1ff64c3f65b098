#include "patterns/layers.h"
#include "quant/encoding.h"
#include "quant/kernel_rules.h"
#include "targets/onnxruntime/target.h"

namespace planish {
namespace {

bool is_float32(const Value& value) { return value.type.dtype == DType::float32; }

// Zero must be one of the codes of its sloping part.
Expr hard_sigmoid(const Expr& input) {
  return op("HardSigmoid", {input}).where([](const Value& result) {
    const auto beta = result.producer->get<float>("beta", 0.5F);
    return is_float32(result) && result.producer->get<float>("alpha", 0.2F) > 0 && beta >= 0 && beta <= 1;
  });
}

Expr clamped(const Expr& inner) { return one_of({clamp(inner), hard_sigmoid(inner), inner}); }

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

// One number is exact on some grid whatever it is trained to.
bool stays_exact(const Value& constant) { return !constant.is_variable || constant.constant()->size() == 1; }

KernelRule rescaling() {
  const auto fits = [](const Value& result) {
    const Node& node = *result.producer;
    const auto is_operand = [&](const Value* input) {
      return !input->constant() || (!node.is("Concat") && stays_exact(*input) &&
                                    Encoding::exact_for(input->constant()->values<float>()));
    };
    const auto* dilations = node.find<std::vector<int64_t>>("dilations");
    // QLinearAveragePool has no such attribute, even for dilations of 1.
    return is_float32(result) && std::ranges::all_of(node.inputs, is_operand) && !dilations;
  };
  const Expr node = op_among(
      {"Add", "Mul", "Concat", "Sigmoid", "LeakyRelu", "GlobalAveragePool", "AveragePool"}, {rest()});
  return {Pattern("int8-rescaling", one_of({clamped(node.where(fits).as(kernel_main)),
                                            hard_sigmoid(any_value()).as(kernel_main)})),
          Role::rescaling};
}

KernelRule moving() {
  const auto fits = [](const Value& result) {
    const Node& node = *result.producer;
    if (node.is("Resize")) {
      return is_float32(result) && node.get<std::string>("mode", "nearest") == "nearest" &&
             node.get<std::string>("coordinate_transformation_mode", "") != "tf_crop_and_resize";
    }
    return is_float32(result) && !(node.is("MaxPool") && node.output(1));
  };
  const Expr node = op_among(
      {"MaxPool", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Resize"},
      {any_value(), rest()});
  return {Pattern("int8-moving", node.where(fits).as(kernel_main)), Role::moving};
}

}  // namespace

std::vector<KernelRule> onnxruntime_kernels() {
  return {weighted("int8-conv", op("Conv", {rest()}).as(kernel_main), false),
          weighted("int8-gemm", op("Gemm", {rest()}).as(kernel_main), true),
          weighted("int8-matmul", matmul_with_bias(), true),
          rescaling(),
          moving(),
          without_integer_form(obstacle)};
}

}  // namespace planish
