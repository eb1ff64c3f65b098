#include "quant/encoding.h"

#include <algorithm>
#include <cmath>

namespace planish {

Encoding Encoding::covering(const Range& range) {
  const double low = std::min(range.low, 0.0F);
  const double high = std::max(range.high, 0.0F);
  // A tensor that calibration only saw at zero may yet come alive, most likely near the usual size of 1.
  if (low == high) return {1.0F / 255, 0};
  if (low == -high) return {std::max(static_cast<float>(high / 127), smallest_scale), 128};
  const float scale = std::max(static_cast<float>((high - low) / 255), smallest_scale);
  return {scale, static_cast<int>(std::nearbyint(-low / scale))};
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
  return static_cast<int>(
      std::clamp(std::nearbyint(value / scale) + static_cast<float>(zero_point), 0.0F, 255.0F));
}

Range Encoding::range() const {
  return {scale * static_cast<float>(-zero_point), scale * static_cast<float>(255 - zero_point)};
}

}  // namespace planish
