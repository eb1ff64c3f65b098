#pragma once

#include <optional>

#include "quant/statistics.h"

namespace planish {

/// How an activation maps to the codes 0 to 255: value = scale * (code - zero_point).
/// Stored as int8, codes and zero point are both 128 less.
struct Encoding {
  float scale = 1;
  int zero_point = 0;
  /// The codes in use, which are fewer with under 8 bits.
  int first = 0;
  int last = 255;

  /// The scale is finite and positive even for an empty range. With `centred`, or for a range with ends of
  /// one size, zero is the middle code.
  static Encoding covering(const Range& range, int bits = 8, bool centred = false);

  /// One in which every value is exact, if they lie on the grid that covers them.
  static std::optional<Encoding> exact_for(std::span<const float> values);

  /// As QuantizeLinear does it: divide, round to even, then add and saturate.
  int code(float value) const;
  Range range() const;
  /// Whether saturation alone has the effect of clamping to `bounds` first.
  bool enforces(const Range& bounds) const { return code(bounds.low) == first && code(bounds.high) == last; }
  bool uses_all_codes() const { return first == 0 && last == 255; }
  bool operator==(const Encoding&) const = default;
};

/// Keeps the products and quotients of scales, which kernels compute in float32, clear of underflow.
inline constexpr float smallest_scale = 1e-12F;

}  // namespace planish
