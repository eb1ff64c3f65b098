#pragma once

#include <array>

#include "data/image/image.h"
#include "data/image/taps.h"

namespace planish {

/// Where resized pixels go, each as `level * scale + offset`.
struct Canvas {
  float* origin;         ///< The first channel of the first pixel.
  int64_t channels;      ///< 3, or 1 for red alone.
  int64_t row_stride;    ///< In floats.
  int64_t plane_stride;  ///< From one channel to the next; 1 where they are interleaved.
  std::array<float, 3> scale;
  std::array<float, 3> offset;
};

/// Mixes across, then down, rounding to 8 bits after each as Pillow does. Writes one pixel per pair of
/// windows.
void resample(const Image& image, const Taps& across, const Taps& down, const Canvas& canvas);

}  // namespace planish
