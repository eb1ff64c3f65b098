#include "data/image/resample.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/image/resample.cpp"
#include <hwy/aligned_allocator.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace planish::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Each lane holds one pixel, or one channel of one.
using Lanes = hn::CappedTag<int32_t, 16>;
using Vector = hn::Vec<Lanes>;

HWY_INLINE Vector to_level(Vector sum) {
  return hn::Clamp(hn::ShiftRight<Taps::fraction_bits>(sum), hn::Zero(Lanes()), hn::Set(Lanes(), 255));
}

// The weighted sum of the vectors of pixels that a window covers, which lie `stride` apart.
HWY_INLINE void mix(const int32_t* pixels, int64_t stride, const Taps& taps, const Taps::Window& window,
                    Vector& red, Vector& green, Vector& blue) {
  const Lanes lanes;
  const Vector byte = hn::Set(lanes, 255);
  const int32_t* weights = &taps.weights[window.weights];
  red = green = blue = hn::Set(lanes, 1 << (Taps::fraction_bits - 1));
  for (int64_t tap = 0; tap < window.count; ++tap) {
    const Vector source = hn::Load(lanes, pixels + (window.first + tap) * stride);
    const Vector weight = hn::Set(lanes, weights[tap]);
    red = hn::MulAdd(hn::And(source, byte), weight, red);
    green = hn::MulAdd(hn::And(hn::ShiftRight<8>(source), byte), weight, green);
    blue = hn::MulAdd(hn::And(hn::ShiftRight<16>(source), byte), weight, blue);
  }
  red = to_level(red);
  green = to_level(green);
  blue = to_level(blue);
}

void transpose(const int32_t* HWY_RESTRICT from, int64_t from_stride, int64_t rows, int64_t columns,
               int32_t* HWY_RESTRICT to, int64_t to_stride) {
  int64_t whole_rows = 0;
  int64_t whole_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<int32_t, 4> four;
  whole_rows = rows / 4 * 4;
  whole_columns = columns / 4 * 4;
  for (int64_t y = 0; y < whole_rows; y += 4) {
    for (int64_t x = 0; x < whole_columns; x += 4) {
      const int32_t* in = from + y * from_stride + x;
      const auto a = hn::LoadU(four, in);
      const auto b = hn::LoadU(four, in + from_stride);
      const auto c = hn::LoadU(four, in + 2 * from_stride);
      const auto d = hn::LoadU(four, in + 3 * from_stride);
      const auto left_ac = hn::InterleaveLower(four, a, c);
      const auto left_bd = hn::InterleaveLower(four, b, d);
      const auto right_ac = hn::InterleaveUpper(four, a, c);
      const auto right_bd = hn::InterleaveUpper(four, b, d);
      int32_t* out = to + x * to_stride + y;
      hn::StoreU(hn::InterleaveLower(four, left_ac, left_bd), four, out);
      hn::StoreU(hn::InterleaveUpper(four, left_ac, left_bd), four, out + to_stride);
      hn::StoreU(hn::InterleaveLower(four, right_ac, right_bd), four, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(four, right_ac, right_bd), four, out + 3 * to_stride);
    }
  }
#endif
  for (int64_t y = 0; y < rows; ++y) {
    for (int64_t x = y < whole_rows ? whole_columns : 0; x < columns; ++x) {
      to[x * to_stride + y] = from[y * from_stride + x];
    }
  }
}

template <typename T>
auto allocate(int64_t count) {
  auto memory = hwy::AllocateAligned<T>(count);
  if (!memory) throw std::bad_alloc();
  return memory;
}

// Turns a strip of rows on its side, so that a vector holds one column and its lanes share their weights.
void mix_across(const Image& image, const Taps& across, const Taps& down, int32_t* out, int64_t stride) {
  const int64_t lanes = hn::Lanes(Lanes());
  const int64_t columns = across.end - across.begin;
  const auto strip = allocate<int32_t>(columns * lanes);
  const auto mixed = allocate<int32_t>(stride * lanes);
  std::fill_n(strip.get(), columns * lanes, 0);
  std::fill_n(mixed.get(), stride * lanes, 0);
  for (int64_t y = down.begin; y < down.end; y += lanes) {
    const int64_t rows = std::min(lanes, down.end - y);
    const auto* source = reinterpret_cast<const int32_t*>(image.row(y) + across.begin);
    transpose(source, image.width(), rows, columns, strip.get(), lanes);
    int32_t* next = mixed.get();
    for (const Taps::Window& window : across.windows) {
      Vector red, green, blue;
      mix(strip.get(), lanes, across, window, red, green, blue);
      hn::Store(hn::Or3(red, hn::ShiftLeft<8>(green), hn::ShiftLeft<16>(blue)), Lanes(), next);
      next += lanes;
    }
    transpose(mixed.get(), lanes, stride, rows, out + (y - down.begin) * stride, stride);
  }
}

HWY_INLINE auto normalize(Vector level, const Canvas& canvas, size_t channel) {
  const hn::RebindToFloat<Lanes> floats;
  // Not MulAdd, whose rounding depends on the processor.
  return hn::Add(hn::Mul(hn::ConvertTo(floats, level), hn::Set(floats, canvas.scale[channel])),
                 hn::Set(floats, canvas.offset[channel]));
}

void mix_down(const int32_t* pixels, int64_t stride, int64_t width, const Taps& down, const Canvas& canvas) {
  const hn::RebindToFloat<Lanes> floats;
  const int64_t lanes = hn::Lanes(floats);
  const bool interleaved = canvas.channels == 3 && canvas.plane_stride == 1;
  // Whole vectors fit in here, where they might overrun the canvas.
  const auto line = allocate<float>(3 * stride);
  for (size_t y = 0; y < down.windows.size(); ++y) {
    for (int64_t x = 0; x < width; x += lanes) {
      Vector red, green, blue;
      mix(pixels + x, stride, down, down.windows[y], red, green, blue);
      const auto first = normalize(red, canvas, 0);
      const auto second = normalize(green, canvas, 1);
      const auto third = normalize(blue, canvas, 2);
      if (interleaved) {
        hn::StoreInterleaved3(first, second, third, floats, &line[3 * x]);
      } else {
        hn::Store(first, floats, &line[x]);
        hn::Store(second, floats, &line[stride + x]);
        hn::Store(third, floats, &line[2 * stride + x]);
      }
    }
    float* row = canvas.origin + y * canvas.row_stride;
    for (int64_t plane = 0; plane < (interleaved ? 1 : canvas.channels); ++plane) {
      std::copy_n(&line[plane * stride], interleaved ? 3 * width : width, row + plane * canvas.plane_stride);
    }
  }
}

void resample_with_simd(const Image& image, const Taps& across, const Taps& down, const Canvas& canvas) {
  const int64_t width = std::ssize(across.windows);
  const int64_t stride = hwy::RoundUpTo(width, hn::Lanes(Lanes()));
  const auto narrowed = allocate<int32_t>((down.end - down.begin) * stride);
  mix_across(image, across, down, narrowed.get(), stride);
  mix_down(narrowed.get(), stride, width, down, canvas);
}

}  // namespace
}  // namespace planish::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace planish {

HWY_EXPORT(resample_with_simd);

void resample(const Image& image, const Taps& across, const Taps& down, const Canvas& canvas) {
  HWY_DYNAMIC_DISPATCH(resample_with_simd)(image, across, down, canvas);
}

}  // namespace planish
#endif
