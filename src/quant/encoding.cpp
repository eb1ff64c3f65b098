#include "quant/encoding.h"

#include <algorithm>
#include <cmath>

namespace planish {

Encoding Encoding::covering(const Range& range, int bits, bool centred) {
  const int half = 1 << (bits - 1);
  const double low = std::min(range.low, 0.0F);
  // A tensor that calibration only saw at zero may yet come alive, most likely near the usual size of 1.
  const double high = low == 0 && range.high <= 0 ? 1 : std::max(range.high, 0.0F);
  if (centred || low == -high) {
    const auto scale = static_cast<float>(std::max(-low, high) / (half - 1));
    return {std::max(scale, smallest_scale), 128, 128 - half, 127 + half};
  }
  const int last = 2 * half - 1;
  const float scale = std::max(static_cast<float>((high - low) / last), smallest_scale);
  return {scale, static_cast<int>(std::nearbyint(-low / scale)), 0, last};
}

std::optional<Encoding> Encoding::exact_for(std::span<const float> values) {
  if (values.empty()) return std::nullopt;
  const auto [low, high] = std::ranges::minmax(values);
  if (!std::isfinite(high - low)) return std::nullopt;
  const Encoding encoding = covering({low, high});
  const auto is_exact = [&](float value) {
    const float decoded = encoding.scale * static_cast<float>(encoding.code(value) - encoding.zero_point);
    return std::abs(decoded - value) <= 1e-6F * std::abs(value);
  };
  return std::ranges::all_of(values, is_exact) ? std::optional(encoding) : std::nullopt;
}

int Encoding::code(float value) const {
  return static_cast<int>(std::clamp(std::nearbyint(value / scale) + static_cast<float>(zero_point),
                                     static_cast<float>(first), static_cast<float>(last)));
}

Range Encoding::range() const {
  return {scale * static_cast<float>(first - zero_point), scale * static_cast<float>(last - zero_point)};
}

}  // namespace planish
