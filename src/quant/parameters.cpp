#include "quant/parameters.h"

#include "base/parallel.h"
#include "patterns/layers.h"

namespace planish {

namespace {

constexpr float unbounded = std::numeric_limits<float>::infinity();

Range unsaturated_range(const Node& gate) {
  // Past this, a sigmoid is within half a step of 0 or 1.
  constexpr float sigmoid_reach = 6.25F;
  if (gate.is("Sigmoid")) return {-sigmoid_reach, sigmoid_reach};
  const auto alpha = gate.get<float>("alpha", 0.2F);
  const auto beta = gate.get<float>("beta", 0.5F);
  return alpha > 0 ? Range{-beta / alpha, (1 - beta) / alpha} : Range{-unbounded, unbounded};
}

Range within(const Range& range, const Range& limits) {
  return {std::clamp(range.low, limits.low, limits.high), std::clamp(range.high, limits.low, limits.high)};
}

Range possible_range(const Value& tensor) {
  const Node* maker = tensor.producer;
  if (!maker) return {-unbounded, unbounded};
  if (is_gate(*maker) || maker->is("Softmax")) return {0, 1};
  if (maker->is("Tanh")) return {-1, 1};
  const auto bounds = maker->is("Clip") ? clamp_bounds(*maker) : std::nullopt;
  if (!bounds) return {-unbounded, unbounded};
  return {std::min(static_cast<float>(bounds->low), 0.0F), std::max(static_cast<float>(bounds->high), 0.0F)};
}

std::optional<Encoding> fixed_encoding(const Value& tensor) {
  if (tensor.producer && tensor.producer->is("Sigmoid")) return Encoding{1.0F / 256, 0};
  if (tensor.producer && tensor.producer->is("Tanh")) return Encoding{1.0F / 128, 128};
  return std::nullopt;
}

// Values beyond the limits count as lying on them.
Range range_of(const Value& tensor, Statistics statistics, const Range& limits, const RangeOptions& options) {
  if (tensor.producer && tensor.producer->is("HardSigmoid")) return {0, 1};
  statistics.extremes = within(statistics.extremes, limits);
  return choose_range(statistics, options, within(possible_range(tensor), limits));
}

}  // namespace

bool is_gate(const Node& node) { return node.is("Sigmoid") || node.is("HardSigmoid"); }

Range telling_range(const Placement& placement, const Value& tensor) {
  const auto gate = std::ranges::find_if(tensor.uses, [](const Use& use) { return is_gate(*use.node); });
  const auto is_gated = [&](const Use& use) {
    return use == *gate || (use.node->is("Mul") && use.node->inputs[1 - use.operand] == gate->node->output());
  };
  if (gate == tensor.uses.end() || tensor.is_output() || !std::ranges::all_of(tensor.uses, is_gated))
    return {-unbounded, unbounded};
  // A float sigmoid, as for a detector's scores, has tails that matter.
  if (tensor.uses.size() == 1 && !placement.reads_integers(*gate)) return {-unbounded, unbounded};
  const Range range = unsaturated_range(*gate->node);
  return {range.low, tensor.uses.size() == 1 ? range.high : unbounded};
}

Parameters choose_parameters(const Placement& placement, const StatisticsTable& statistics,
                             const Scheme& scheme, const Arithmetic& arithmetic,
                             const std::map<std::string, Range>& limits) {
  const RangeOptions& options = scheme.activations;
  Parameters parameters;
  const Values tensors = placement.tensors_to_calibrate();
  for (const Value* tensor : tensors) parameters.activations[tensor->name];
  parallel_for(tensors.size(), [&](size_t index, size_t /*worker*/) {
    const Value& tensor = *tensors[index];
    const auto given = limits.find(tensor.name);
    const Range limit = given == limits.end() ? telling_range(placement, tensor) : given->second;
    const auto fixed =
        arithmetic.fixes_output_scales && options.bits == 8 ? fixed_encoding(tensor) : std::nullopt;
    parameters.activations.at(tensor.name) = fixed.value_or(Encoding::covering(
        range_of(tensor, statistics.at(tensor.name), limit, options), options.bits, options.centred));
  });
  for (const Value* tensor : placement.quantized_tensors()) {
    parameters.activations.emplace(tensor->name, parameters.encoding(placement, *tensor));
  }

  const std::vector<const Kernel*> weighted = placement.layers_with_integer_weights();
  for (const Kernel* kernel : weighted) parameters.weights[kernel->id()];
  parallel_for(weighted.size(), [&](size_t index, size_t /*worker*/) {
    const Kernel& kernel = *weighted[index];
    const Encoding input = parameters.input_encoding(placement, kernel);
    parameters.weights.at(kernel.id()) = round_to_nearest(
        kernel, kernel.weights(), choose_grid(kernel, kernel.weights(), input, scheme.weights, arithmetic));
  });
  return parameters;
}

}  // namespace planish
