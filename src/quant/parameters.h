#pragma once

#include "quant/placement.h"
#include "quant/ranges.h"
#include "quant/weights.h"

namespace planish {

/// The numbers that a placement needs to become a quantized model.
struct Parameters {
  /// By the name of each range source.
  std::map<std::string, Encoding> activations;
  /// By kernel id.
  std::map<std::string, QuantizedWeights> weights;

  const Encoding& encoding(const Placement& placement, const Value& value) const {
    return activations.at(placement.range_source(value).name);
  }
};

struct Scheme {
  RangeOptions activations;
  WeightOptions weights;
};

/// Ranges from the statistics, and weights rounded to the nearest code.
Parameters choose_parameters(const Placement& placement, const StatisticsTable& statistics,
                             const Scheme& scheme, const Arithmetic& arithmetic);

}  // namespace planish
