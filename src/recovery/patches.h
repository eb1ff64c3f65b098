#pragma once

#include "quant/encoding.h"
#include "recovery/matrix.h"

namespace planish {

/// Seeded places in a layer's input, at each of which one row of its weights makes one output: windows for a
/// convolution, rows for a matrix product.
class Patches {
 public:
  /// Draws up to `most` of them, evenly from `samples`, which are positions in `inputs`.
  Patches(const Kernel& kernel, const std::vector<Tensor>& inputs, const std::vector<size_t>& samples,
          size_t most);

  Eigen::Index size() const { return std::ssize(places_); }

  /// Patches [first, first + count) as columns. The rows of each group of the kernel follow those of the one
  /// before. `inputs` have the shapes that the patches were drawn for, and are float32 or else codes of
  /// `encoding`.
  Matrix gather(const std::vector<Tensor>& inputs, const Encoding& encoding, Eigen::Index first,
                Eigen::Index count) const;

 private:
  struct Place {
    size_t sample;
    /// From one channel's elements to the next's.
    int64_t channel_stride;
  };

  void add_places(const Node& node, const Shape& weights, const Shape& input, size_t sample, size_t most,
                  uint64_t seed);

  Eigen::Index channels_;
  Eigen::Index taps_ = 1;
  std::vector<Place> places_;
  /// For each place and tap, where its element of the first channel is; -1 in the padding.
  std::vector<int64_t> offsets_;
};

}  // namespace planish
