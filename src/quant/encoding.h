#pragma once

#include <optional>

#include "quant/statistics.h"

namespace planish {

/// How an activation maps to the codes 0 to 255: value = scale * (code - zero_point).
/// Stored as int8, codes and zero point are both 128 less.
struct Encoding {
  float scale = 1;
  int zero_point = 0;

  /// The scale is finite and positive even for an empty range.
  static Encoding covering(const Range& range);

  /// One in which every value is exact, if they lie on the grid that covers them.
  static std::optional<Encoding> exact_for(std::span<const float> values);

  /// As QuantizeLinear does it: divide, round to even, then add and saturate.
  int code(float value) const;
  Range range() const;
  /// Whether saturation alone has the effect of clamping to `bounds` first.
  bool enforces(const Range& bounds) const { return code(bounds.low) == 0 && code(bounds.high) == 255; }
  bool operator==(const Encoding&) const = default;
};

/// Keeps the products and quotients of scales, which kernels compute in float32, clear of underflow.
inline constexpr float smallest_scale = 1e-12F;

}  // namespace planish
