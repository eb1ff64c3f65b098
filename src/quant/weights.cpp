#include "quant/weights.h"

#include <cmath>

#include "base/error.h"
#include "quant/vector_math.h"

namespace planish {

std::vector<Range> channel_ranges(const Tensor& weights, int64_t axis) {
  const auto values = weights.values<float>();
  const auto channels = static_cast<size_t>(weights.shape()[axis]);
  std::vector<float> lows(channels);
  std::vector<float> highs(channels);
  if (axis == 0) {
    const size_t row = values.size() / channels;
    for (size_t channel = 0; channel < channels; ++channel)
      widen(values.subspan(channel * row, row), lows[channel], highs[channel]);
  } else {
    for (size_t start = 0; start < values.size(); start += channels) {
      widen_each(values.subspan(start, channels), lows.data(), highs.data());
    }
  }
  std::vector<Range> ranges;
  ranges.reserve(channels);
  for (size_t channel = 0; channel < channels; ++channel) ranges.push_back({lows[channel], highs[channel]});
  return ranges;
}

int weight_limit(const Kernel& kernel, const Arithmetic& arithmetic) {
  return kernel.is_depthwise() ? arithmetic.depthwise_weight_limit : arithmetic.weight_limit;
}

WeightGrid choose_grid(const Kernel& kernel, const Tensor& weights, const Encoding& input,
                       const WeightOptions& options, const Arithmetic& arithmetic) {
  WeightGrid grid{.per_channel = options.per_channel, .limit = weight_limit(kernel, arithmetic)};
  const std::vector<Range> ranges = channel_ranges(weights, kernel.channel_axis());
  const float low = std::ranges::min(ranges, {}, &Range::low).low;
  const float high = std::ranges::max(ranges, {}, &Range::high).high;
  const std::vector<float> bias = kernel.bias();
  if (!std::isfinite(high - low) ||
      !std::ranges::all_of(bias, [](float value) { return std::isfinite(value); })) {
    fail("layer '{}' has weights that are not finite; leave it in float with --skip", kernel.id());
  }
  if (!options.symmetric && low != high) {
    const auto middle =
        static_cast<int>(std::nearbyint(static_cast<float>(grid.limit) * (-low - high) / (high - low)));
    grid.zero_point = std::clamp(middle, 1 - grid.limit, grid.limit - 1);
  }

  // Half of an int32 is left for the sum of products.
  constexpr float most_bias_steps = 1 << 30;
  for (size_t channel = 0; channel < ranges.size(); ++channel) {
    grid.scales.push_back(
        std::max({ranges[channel].high / static_cast<float>(grid.limit - grid.zero_point),
                  -ranges[channel].low / static_cast<float>(grid.limit + grid.zero_point),
                  std::abs(bias[channel]) / most_bias_steps / input.scale, smallest_scale}));
  }
  if (!grid.per_channel) std::ranges::fill(grid.scales, std::ranges::max(grid.scales));
  return grid;
}

QuantizedWeights round_to_nearest(const Kernel& kernel, const Tensor& weights, WeightGrid grid) {
  const auto values = weights.values<float>();
  Tensor codes = Tensor::empty(DType::int8, weights.shape());
  const size_t row = values.size() / weights.shape()[0];
  for (size_t start = 0; start < values.size(); start += row) {
    int8_t* into = &codes.mutable_values<int8_t>()[start];
    if (kernel.channel_axis() == 0) {
      round_to_codes(values.subspan(start, row), grid.scales[start / row], grid.zero_point, grid.limit, into);
    } else {
      round_to_codes(values.subspan(start, row), grid.scales.data(), grid.zero_point, grid.limit, into);
    }
  }
  return {std::move(grid), std::move(codes), kernel.bias()};
}

}  // namespace planish
