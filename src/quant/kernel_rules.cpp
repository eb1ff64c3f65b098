#include "quant/kernel_rules.h"

#include "patterns/layers.h"
#include "quant/encoding.h"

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

// One number is exact on some grid whatever it is trained to.
bool stays_exact(const Value& constant) { return !constant.is_variable || constant.constant()->size() == 1; }

}  // namespace

std::string weights_obstacle(const Node& node, int64_t opset) {
  // The first with a scale for each channel in Q/DQ.
  constexpr int64_t first_opset = 13;
  const Tensor* weights = node.constant_input(1);
  const Node* maker = node.inputs[1]->producer;
  if (maker && maker->is("DequantizeLinear"))
    return "its weights are quantized already, and keep their scales";
  if (!weights) return "its second input is not constant";
  if (weights->dtype() != DType::float32)
    return fmt::format("its weights are {}; only float32 is quantized, so export the model in that",
                       to_string(weights->dtype()));
  if (weights->size() == 0) return "its weights are empty";
  if (opset < first_opset)
    return fmt::format("INT8 needs opset {}, and the model could not be converted from {}", first_opset,
                       opset);
  if ((node.is("Gemm") || node.is("MatMul")) && weights->rank() != 2) return "its weights are not a matrix";
  if (node.input(2) && !node.constant_input(2)) return "its bias is not constant";
  if (node.is("Gemm")) {
    const int64_t channels = weights->shape()[node.get<int64_t>("transB", 0) != 0 ? 0 : 1];
    if (node.input(2) && node.constant_input(2)->shape() != Shape{channels})
      return "its bias is not one number a channel";
    if (node.get<float>("alpha", 1) != 1 || node.get<float>("beta", 1) != 1)
      return "it scales its product or bias";
    if (node.get<int64_t>("transA", 0) != 0) return "it transposes its input";
  }
  return "";
}

Expr matmul_with_bias() {
  const Expr product = op("MatMul", {any_value(), constant()}).as(kernel_main);
  const auto adds_one_number_a_channel = [](const Value& sum) {
    const Node& add = *sum.producer;
    const size_t bias_operand = add.constant_input(0) ? 0 : 1;
    const Tensor& bias = *add.constant_input(bias_operand);
    const Shape& weights = add.inputs[1 - bias_operand]->producer->constant_input(1)->shape();
    return weights.size() == 2 && bias.shape() == Shape{weights[1]};
  };
  return one_of({op("Add", {product, constant()}).where(adds_one_number_a_channel).as(kernel_bias), product});
}

KernelRule weighted_rule(const std::string& name, const Expr& expr, Obstacle obstacle, bool float_result) {
  return {Pattern(name, expr).check([=](const Match& match) {
            return Verdict::accept_if(obstacle(match.node(kernel_main), match.opset()).empty());
          }),
          Role::weighted, float_result};
}

Expr clamped(const Expr& inner) { return one_of({clamp(inner), hard_sigmoid(inner), inner}); }

KernelRule rescaling_rule(std::vector<std::string> ops, bool (*fits)(const Node&)) {
  const auto is_fit = [fits](const Value& result) {
    const Node& node = *result.producer;
    const auto is_operand = [&](const Value* input) {
      return !input->constant() || (!node.is("Concat") && stays_exact(*input) &&
                                    Encoding::exact_for(input->constant()->values<float>()));
    };
    return is_float32(result) && std::ranges::all_of(node.inputs, is_operand) && fits(node);
  };
  return {
      Pattern("int8-rescaling", clamped(op_among(std::move(ops), {rest()}).where(is_fit).as(kernel_main))),
      Role::rescaling};
}

KernelRule lone_hard_sigmoid_rule() {
  return {Pattern("int8-hard-sigmoid", hard_sigmoid(any_value()).as(kernel_main)), Role::rescaling};
}

KernelRule moving_rule(std::vector<std::string> ops, bool (*fits)(const Node&)) {
  const auto is_fit = [fits](const Value& result) {
    const Node& node = *result.producer;
    return is_float32(result) && !(node.is("MaxPool") && node.output(1)) &&
           node.get<std::string>("coordinate_transformation_mode", "") != "tf_crop_and_resize" && fits(node);
  };
  return {
      Pattern("int8-moving", op_among(std::move(ops), {any_value(), rest()}).where(is_fit).as(kernel_main)),
      Role::moving};
}

KernelRule without_integer_form(Obstacle obstacle) {
  const Expr node =
      op_among({"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN"}, {rest()});
  return {Pattern("float", node.as(kernel_main)).check([=](const Match& match) {
            return Verdict::accept(obstacle(match.root(), match.opset()));
          }),
          Role::floating};
}

}  // namespace planish
