#pragma once

#include <cstdint>
#include <vector>

namespace planish {

enum class Interpolation { nearest, bilinear, bicubic };

/// For a run of resized pixels along one axis, the source pixels that each one mixes, and their weights.
struct Taps {
  /// Weights are fixed-point numbers. Pillow's have the same precision, so the results round alike.
  static constexpr int fraction_bits = 22;

  struct Window {
    int64_t first;  ///< Counted from `begin`.
    int64_t count;
    size_t weights;  ///< Where its weights start.
  };

  std::vector<Window> windows;
  std::vector<int32_t> weights;
  int64_t begin = 0;  ///< The source pixels that any window reads are [begin, end).
  int64_t end = 0;
};

/// The taps of pixels [first, first + count) of an axis that is resized from `source` to `resized` pixels.
Taps make_taps(Interpolation interpolation, int64_t source, int64_t resized, int64_t first, int64_t count);

}  // namespace planish
