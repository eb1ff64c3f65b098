#include "patterns/layers.h"
#include "quant/encoding.h"
#include "targets/onnxruntime/target.h"

namespace planish {
namespace {

// The first with a scale for each channel in Q/DQ.
constexpr int64_t first_opset = 13;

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
  if (!node.is("Conv") && weights->rank() != 2) return "its weights are not a matrix";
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

KernelRule weighted(const std::string& name, const Expr& expr, bool float_result) {
  return {Pattern(name, clamped(expr)).check([](const Match& match) {
            return Verdict::accept_if(obstacle(match.node(kernel_main), match.opset()).empty());
          }),
          Role::weighted, float_result};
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

KernelRule rescaling() {
  const auto fits = [](const Value& result) {
    const Node& node = *result.producer;
    const auto is_operand = [&](const Value* input) {
      return !input->constant() ||
             (!node.is("Concat") && Encoding::exact_for(input->constant()->values<float>()));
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

KernelRule without_integer_form() {
  const Expr node =
      op_among({"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN"}, {rest()});
  return {Pattern("float", node.as(kernel_main)).check([](const Match& match) {
            return Verdict::accept(obstacle(match.root(), match.opset()));
          }),
          Role::floating};
}

}  // namespace

std::vector<KernelRule> onnxruntime_kernels() {
  return {weighted("int8-conv", op("Conv", {rest()}).as(kernel_main), false),
          weighted("int8-gemm", op("Gemm", {rest()}).as(kernel_main), true),
          weighted("int8-matmul", matmul_with_bias(), true),
          rescaling(),
          moving(),
          without_integer_form()};
}

}  // namespace planish
