#pragma once

#include <cmath>
#include <string_view>

#include "quant/statistics.h"

namespace planish {

enum class RangeMethod {
  minmax,      ///< Everything that was seen.
  percentile,  ///< All but a fixed share at each end.
  entropy,     ///< The least KL divergence between the histogram and its quantized form.
  mse,         ///< The least squared error, of rounding and clipping together.
};

std::string_view to_string(RangeMethod method);
/// Throws a UsageError that lists the choices.
RangeMethod parse_range_method(std::string_view name);

struct RangeOptions {
  RangeMethod method = RangeMethod::mse;
  double percentile = 99.999;
  /// Zero lies in the middle of the codes, or at their start if the tensor is never negative.
  bool symmetric = false;
  /// Zero lies in the middle even then, as it must where codes have no zero point.
  bool centred = false;
  int bits = 8;
};

/// The values that the codes should cover. Always holds zero.
/// Only `mse` may go past the values that were seen, and then stays within `bounds`.
Range choose_range(const Statistics& statistics, const RangeOptions& options,
                   const Range& bounds = {-INFINITY, INFINITY});

}  // namespace planish
