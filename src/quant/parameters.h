#pragma once

#include "quant/placement.h"
#include "quant/ranges.h"
#include "quant/weights.h"

namespace planish {

/// The numbers that a placement needs to become a quantized model.
struct Parameters {
  /// By the name of each quantized tensor.
  std::map<std::string, Encoding> activations;
  /// By kernel id.
  std::map<std::string, QuantizedWeights> weights;

  const Encoding& encoding(const Placement& placement, const Value& value) const {
    return activations.at(placement.range_source(value).name);
  }
  /// A scale of 1 for a layer that reads floats.
  Encoding input_encoding(const Placement& placement, const Kernel& layer) const {
    return layer.is_int8() && !layer.is_dynamic ? encoding(placement, *layer.node->inputs[0]) : Encoding{};
  }
};

struct Scheme {
  RangeOptions activations;
  WeightOptions weights;
};

/// Whether a node is a Sigmoid or a HardSigmoid, and so squeezes its input into 0 to 1.
bool is_gate(const Node& node);

/// The values of a tensor that its readers can tell apart: a gate saturates, and so does x * gate(x) below
/// zero.
Range telling_range(const Placement& placement, const Value& tensor);

/// Ranges from the statistics, and weights rounded to the nearest code. A tensor's range stays within its
/// entry in `limits`, or else within its telling range.
Parameters choose_parameters(const Placement& placement, const StatisticsTable& statistics,
                             const Scheme& scheme, const Arithmetic& arithmetic,
                             const std::map<std::string, Range>& limits = {});

}  // namespace planish
