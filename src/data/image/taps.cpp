#include "data/image/taps.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace planish {
namespace {

constexpr int32_t one = 1 << Taps::fraction_bits;

double triangle(double distance) { return std::max(1 - distance, 0.0); }

// Keys' cubic convolution with a = -1/2.
double cubic(double distance) {
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? ((2.5 - 0.5 * distance) * distance - 4) * distance + 2 : 0;
}

// Pillow adds up the steps, and where a centre falls on a border the sum's rounding picks the pixel.
void add_nearest(Taps& taps, int64_t source, double step, int64_t first, int64_t count) {
  taps.weights = {one};
  double centre = step / 2;
  for (int64_t index = 0; index < first + count; ++index) {
    if (index >= first) taps.windows.push_back({std::min(static_cast<int64_t>(centre), source - 1), 1, 0});
    centre += step;
  }
}

void add_filtered(Taps& taps, bool bicubic, int64_t source, double step, int64_t first, int64_t count) {
  // Widening the filter when shrinking is the antialiasing.
  const double widening = std::max(step, 1.0);
  const double narrowing = 1 / widening;
  const double reach = bicubic ? 2 * widening : widening;
  std::vector<double> shares;
  for (int64_t index = first; index < first + count; ++index) {
    const double centre = (static_cast<double>(index) + 0.5) * step;
    const auto border = [&](double position) {
      return static_cast<int64_t>(std::clamp(position + 0.5, 0.0, static_cast<double>(source)));
    };
    const int64_t begin = border(centre - reach);
    const int64_t end = border(centre + reach);
    shares.clear();
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      const double distance = std::abs((static_cast<double>(pixel) - centre + 0.5) * narrowing);
      shares.push_back(bicubic ? cubic(distance) : triangle(distance));
    }
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    taps.windows.push_back({begin, end - begin, taps.weights.size()});
    for (const double share : shares) {
      taps.weights.push_back(static_cast<int32_t>(share / total * one + std::copysign(0.5, share)));
    }
  }
}

}  // namespace

Taps make_taps(Interpolation interpolation, int64_t source, int64_t resized, int64_t first, int64_t count) {
  Taps taps;
  taps.windows.reserve(count);
  const double step = static_cast<double>(source) / static_cast<double>(resized);
  if (interpolation == Interpolation::nearest || source == resized) {
    add_nearest(taps, source, step, first, count);
  } else {
    add_filtered(taps, interpolation == Interpolation::bicubic, source, step, first, count);
  }
  taps.begin = taps.windows.front().first;
  taps.end = taps.windows.back().first + taps.windows.back().count;
  for (Taps::Window& window : taps.windows) window.first -= taps.begin;
  return taps;
}

}  // namespace planish
