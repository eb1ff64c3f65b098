#pragma once

#include <cstdint>
#include <span>

// The quantizer's hot loops, for the widest vectors that the processor has.

namespace planish {

struct Tally {
  float low;
  float high;
  uint64_t zeros;
  bool finite;
};

/// Counts each value that is not zero in `counts`, at the top 16 bits of its float.
Tally count_by_top_bits(std::span<const float> values, uint64_t* counts);

/// Widens [low, high] to hold `values`, of which NaN counts as infinity.
void widen(std::span<const float> values, float& low, float& high);
/// The same for each position on its own.
void widen_each(std::span<const float> values, float* lows, float* highs);

/// Divides by the scale, rounds to the nearest even, adds `zero_point` and limits to plus and minus `limit`.
void round_to_codes(std::span<const float> values, float scale, int zero_point, int limit, int8_t* codes);
/// The same with a scale for each position.
void round_to_codes(std::span<const float> values, const float* scales, int zero_point, int limit,
                    int8_t* codes);

}  // namespace planish
