#pragma once

#include "hardware/description.h"
#include "quant/encoding.h"
#include "quant/kernel.h"

namespace planish {

struct WeightOptions {
  bool per_channel = true;
  /// Otherwise the codes have a zero point, the same for every channel, as integer kernels need.
  bool symmetric = true;
};

/// How a kernel's weights map to codes: weight = scale * (code - zero_point), with codes within the limit.
struct WeightGrid {
  /// One for each channel, all equal if the grid is per tensor.
  std::vector<float> scales;
  bool per_channel = true;
  int zero_point = 0;
  int limit = 127;
};

struct QuantizedWeights {
  WeightGrid grid;
  /// int8, in the shape of the weights.
  Tensor codes;
  /// One for each channel.
  std::vector<float> bias;
};

/// The range of each slice along `axis`, widened to hold zero.
std::vector<Range> channel_ranges(const Tensor& weights, int64_t axis);

int weight_limit(const Kernel& kernel, const Arithmetic& arithmetic);

// In the next two, `weights` are the kernel's own, or others of their shape.

/// The finest grid that holds the weights, and on which the bias fits an int32 beside the sum of products.
WeightGrid choose_grid(const Kernel& kernel, const Tensor& weights, const Encoding& input,
                       const WeightOptions& options, const Arithmetic& arithmetic);

QuantizedWeights round_to_nearest(const Kernel& kernel, const Tensor& weights, WeightGrid grid);

/// Widens the scales on which the bias would not fit, and makes them equal if the grid is per tensor.
void make_room_for_bias(WeightGrid& grid, const Kernel& kernel, const Encoding& input,
                        const Arithmetic& arithmetic);

/// The floats that the codes stand for.
Tensor decode(const Kernel& kernel, const QuantizedWeights& weights);

}  // namespace planish
