#include "targets/litert/rules/operands.h"

#include <cmath>

#include "quant/qdq.h"

namespace planish::litert {
namespace {

// Integer kernels take int8 weights around zero, with one scale or with one for each output channel.
bool are_integer_weights(const FileTensor& weights, int32_t channel_axis) {
  const Quantization& codes = weights.quantization;
  return weights.data && codes && weights.dtype == DType::int8 &&
         (codes.scales.size() == 1 || codes.axis == channel_axis) &&
         std::ranges::none_of(codes.zero_points, std::identity());
}

bool is_planned_as_dynamic(const Node& layer) {
  const Node* maker = layer.inputs[1]->producer;
  return maker && maker->is("DequantizeLinear") &&
         maker->inputs[0]->name.find(dynamic_weight_mark) != std::string::npos;
}

}  // namespace

Operands operands_of(Step& step, Id input, Id weights, int32_t channel_axis, std::optional<Id> given_bias,
                     bool can_be_dynamic) {
  Builder& to = step.to;
  const int64_t channels = to.shape(weights)[channel_axis];
  const Id bias = given_bias ? to.reshape(to.floats(*given_bias), {channels})
                             : to.constant(Tensor::zeros(DType::float32, {channels}));
  const bool has_integer_weights = are_integer_weights(to[weights], channel_axis) && to[bias].data;
  const Finish finish = step.finish(has_integer_weights && to[input].quantization.scales.size() == 1);
  // An input that has been rounded to 8 bits loses little if it is rounded again.
  const bool is_dynamic =
      can_be_dynamic && has_integer_weights && (to.has_codes(input) || is_planned_as_dynamic(step.node));
  if (!finish.codes) return {to.floats(input), is_dynamic ? weights : to.floats(weights), bias, finish};
  Quantization codes = to[weights].quantization;
  codes.axis = 0;
  for (float& scale : codes.scales) scale *= to[input].quantization.scales[0];
  std::vector<double> steps = to[bias].data->to_doubles();
  for (size_t channel = 0; channel < steps.size(); ++channel)
    steps[channel] = std::nearbyint(steps[channel] / codes.scales[channel % codes.scales.size()]);
  return {input, weights, to.constant(Tensor::vector(steps).cast(DType::int32), codes), finish};
}

std::optional<Id> optional_operand(const Step& step, size_t operand) {
  return step.node.input(operand) ? std::optional(step[operand]) : std::nullopt;
}

}  // namespace planish::litert
