#include "quant/vector_math.h"

#include <algorithm>
#include <array>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/vector_math.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace planish::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;

// Calls `body(index, count)` for each vector's worth; only the last may be short.
template <typename Body>
HWY_INLINE void for_each_vector(size_t size, const Body& body) {
  const size_t lanes = hn::Lanes(Floats());
  size_t index = 0;
  for (; index + lanes <= size; index += lanes) body(index, lanes);
  if (index < size) body(index, size - index);
}

// Lanes past `count` repeat the first value, so they change no minimum or maximum.
HWY_INLINE hn::Vec<Floats> load(const float* values, size_t count) {
  const Floats floats;
  return count == hn::Lanes(floats) ? hn::LoadU(floats, values)
                                    : hn::LoadNOr(hn::Set(floats, values[0]), floats, values, count);
}

// A minimum or maximum would pass over NaN.
HWY_INLINE hn::Vec<Floats> load_nan_as_infinity(const float* values, size_t count) {
  const auto vector = load(values, count);
  return hn::IfThenElse(hn::IsNaN(vector), hn::Inf(Floats()), vector);
}

Tally count_by_top_bits(std::span<const float> values, uint64_t* HWY_RESTRICT counts) {
  const Floats floats;
  const hn::RebindToUnsigned<Floats> words;
  auto low = hn::Inf(floats);
  auto high = hn::Neg(low);
  auto largest_magnitude = hn::Zero(words);
  uint64_t counted = 0;

  // After a ReLU half the values are zero. Packing the others first spares their increments, which would
  // all wait on one counter.
  constexpr size_t block_size = 1024;
  std::array<uint32_t, block_size + hn::MaxLanes(words)> keys;
  for (size_t start = 0; start < values.size(); start += block_size) {
    size_t packed = 0;
    for_each_vector(std::min(block_size, values.size() - start), [&](size_t index, size_t count) HWY_ATTR {
      const auto vector = load(&values[start + index], count);
      low = hn::Min(low, vector);
      high = hn::Max(high, vector);
      const auto magnitude = hn::BitCast(words, hn::Abs(vector));
      largest_magnitude = hn::Max(largest_magnitude, magnitude);
      const auto wanted = hn::And(hn::Ne(magnitude, hn::Zero(words)), hn::FirstN(words, count));
      hn::StoreU(hn::Compress(hn::ShiftRight<16>(hn::BitCast(words, vector)), wanted), words, &keys[packed]);
      packed += hn::CountTrue(words, wanted);
    });
#pragma GCC unroll 8
    for (size_t index = 0; index < packed; ++index) ++counts[keys[index]];
    counted += packed;
  }
  constexpr uint32_t infinity_bits = 0x7F800000;
  return {hn::ReduceMin(floats, low), hn::ReduceMax(floats, high), values.size() - counted,
          hn::ReduceMax(words, largest_magnitude) < infinity_bits};
}

void widen(std::span<const float> values, float& low, float& high) {
  const Floats floats;
  auto lows = hn::Set(floats, low);
  auto highs = hn::Set(floats, high);
  for_each_vector(values.size(), [&](size_t index, size_t count) HWY_ATTR {
    const auto vector = load_nan_as_infinity(&values[index], count);
    lows = hn::Min(lows, vector);
    highs = hn::Max(highs, vector);
  });
  low = hn::ReduceMin(floats, lows);
  high = hn::ReduceMax(floats, highs);
}

void widen_each(std::span<const float> values, float* lows, float* highs) {
  for_each_vector(values.size(), [&](size_t index, size_t count) HWY_ATTR {
    const auto vector = load_nan_as_infinity(&values[index], count);
    hn::StoreN(hn::Min(load(lows + index, count), vector), Floats(), lows + index, count);
    hn::StoreN(hn::Max(load(highs + index, count), vector), Floats(), highs + index, count);
  });
}

// `scales` has one entry if `shared`, and otherwise one for each value.
void round_to_codes(std::span<const float> values, const float* scales, bool shared, int zero_point,
                    int limit, int8_t* codes) {
  const Floats floats;
  const hn::Rebind<int8_t, Floats> bytes;
  const auto offset = hn::Set(floats, static_cast<float>(zero_point));
  const auto bound = hn::Set(floats, static_cast<float>(limit));
  for_each_vector(values.size(), [&](size_t index, size_t count) HWY_ATTR {
    const auto scale = shared ? hn::Set(floats, scales[0]) : load(scales + index, count);
    const auto rounded = hn::Add(hn::Round(hn::Div(load(&values[index], count), scale)), offset);
    const auto limited = hn::NearestInt(hn::Clamp(rounded, hn::Neg(bound), bound));
    hn::StoreN(hn::DemoteTo(bytes, limited), bytes, codes + index, count);
  });
}

}  // namespace
}  // namespace planish::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace planish {

HWY_EXPORT(count_by_top_bits);
HWY_EXPORT(widen);
HWY_EXPORT(widen_each);
HWY_EXPORT(round_to_codes);

Tally count_by_top_bits(std::span<const float> values, uint64_t* counts) {
  return HWY_DYNAMIC_DISPATCH(count_by_top_bits)(values, counts);
}

void widen(std::span<const float> values, float& low, float& high) {
  HWY_DYNAMIC_DISPATCH(widen)(values, low, high);
}

void widen_each(std::span<const float> values, float* lows, float* highs) {
  HWY_DYNAMIC_DISPATCH(widen_each)(values, lows, highs);
}

void round_to_codes(std::span<const float> values, float scale, int zero_point, int limit, int8_t* codes) {
  HWY_DYNAMIC_DISPATCH(round_to_codes)(values, &scale, true, zero_point, limit, codes);
}

void round_to_codes(std::span<const float> values, const float* scales, int zero_point, int limit,
                    int8_t* codes) {
  HWY_DYNAMIC_DISPATCH(round_to_codes)(values, scales, false, zero_point, limit, codes);
}

}  // namespace planish
#endif
