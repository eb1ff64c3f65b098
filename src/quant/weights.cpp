#include "quant/weights.h"

#include <cmath>

#include "base/error.h"
#include "quant/vector_math.h"

namespace planish {
namespace {

// How many weights in a row belong to one channel.
size_t run_of(const Tensor& weights, int64_t axis) {
  return element_count(Shape(weights.shape().begin() + axis + 1, weights.shape().end()));
}

[[noreturn]] void fail_not_finite(const Kernel& kernel) {
  fail("layer '{}' has weights that are not finite; leave it in float with --skip", kernel.id());
}

}  // namespace

std::vector<Range> channel_ranges(const Tensor& weights, int64_t axis) {
  const auto values = weights.values<float>();
  const auto channels = static_cast<size_t>(weights.shape()[axis]);
  std::vector<float> lows(channels);
  std::vector<float> highs(channels);
  if (const size_t run = run_of(weights, axis); run > 1) {
    for (size_t start = 0; start < values.size(); start += run)
      widen(values.subspan(start, run), lows[start / run % channels], highs[start / run % channels]);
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
  if (!std::isfinite(high - low)) fail_not_finite(kernel);
  if (!options.symmetric && low != high) {
    const auto middle =
        static_cast<int>(std::nearbyint(static_cast<float>(grid.limit) * (-low - high) / (high - low)));
    grid.zero_point = std::clamp(middle, 1 - grid.limit, grid.limit - 1);
  }

  for (const Range& range : ranges) {
    grid.scales.push_back(
        std::max({range.high / static_cast<float>(grid.limit - grid.zero_point),
                  -range.low / static_cast<float>(grid.limit + grid.zero_point), smallest_scale}));
  }
  make_room_for_bias(grid, kernel, input, arithmetic);
  return grid;
}

void make_room_for_bias(WeightGrid& grid, const Kernel& kernel, const Encoding& input,
                        const Arithmetic& arithmetic) {
  // Half of an int32 is left for the sum of products.
  constexpr float most_bias_steps = 1 << 30;
  const std::vector<float> bias = kernel.bias();
  for (size_t channel = 0; channel < bias.size(); ++channel) {
    if (!std::isfinite(bias[channel])) fail_not_finite(kernel);
    if (kernel.is_int8() && !arithmetic.quantizes_inputs_only)
      grid.scales[channel] =
          std::max(grid.scales[channel], std::abs(bias[channel]) / most_bias_steps / input.scale);
  }
  if (!grid.per_channel) std::ranges::fill(grid.scales, std::ranges::max(grid.scales));
}

Tensor decode(const Kernel& kernel, const QuantizedWeights& weights) {
  Tensor decoded = weights.codes.cast(DType::float32);
  const auto values = decoded.mutable_values<float>();
  const size_t run = run_of(decoded, kernel.channel_axis());
  const auto& [scales, per_channel, zero_point, limit] = weights.grid;
  for (size_t start = 0, channel = 0; start < values.size();
       start += run, channel = channel + 1 < scales.size() ? channel + 1 : 0) {
    for (float& value : values.subspan(start, run))
      value = (value - static_cast<float>(zero_point)) * scales[channel];
  }
  return decoded;
}

QuantizedWeights round_to_nearest(const Kernel& kernel, const Tensor& weights, WeightGrid grid) {
  const auto values = weights.values<float>();
  Tensor codes = Tensor::empty(DType::int8, weights.shape());
  const size_t run = run_of(weights, kernel.channel_axis());
  const size_t channels = grid.scales.size();
  for (size_t start = 0; start < values.size(); start += run > 1 ? run : channels) {
    int8_t* into = &codes.mutable_values<int8_t>()[start];
    if (run > 1) {
      round_to_codes(values.subspan(start, run), grid.scales[start / run % channels], grid.zero_point,
                     grid.limit, into);
    } else {
      round_to_codes(values.subspan(start, channels), grid.scales.data(), grid.zero_point, grid.limit, into);
    }
  }
  return {std::move(grid), std::move(codes), kernel.bias()};
}

}  // namespace planish
