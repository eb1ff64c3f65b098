#include "quant/statistics.h"

#include <bit>
#include <limits>
#include <numeric>

#include "quant/vector_math.h"

namespace planish {
namespace {

constexpr uint32_t key_count = 1 << 16;
constexpr uint32_t sign_bit = key_count / 2;

uint32_t magnitude_key(float value) { return (std::bit_cast<uint32_t>(value) >> 16) & ~sign_bit; }

}  // namespace

Range Bin::edges() const {
  const auto inner = std::bit_cast<float>(uint32_t{key} << 16);
  const auto outer = std::bit_cast<float>(uint32_t{key} << 16 | 0xFFFF);
  return key & sign_bit ? Range{outer, inner} : Range{inner, outer};
}

uint64_t Statistics::count() const {
  return std::transform_reduce(bins.begin(), bins.end(), zeros, std::plus(),
                               [](const Bin& bin) { return bin.count; });
}

Histogram::Histogram()
    : counts_(static_cast<uint64_t*>(std::calloc(key_count, sizeof(uint64_t)))),
      extremes_{std::numeric_limits<float>::infinity(), -std::numeric_limits<float>::infinity()} {
  if (!counts_) throw std::bad_alloc();
}

bool Histogram::add(std::span<const float> values) {
  const std::scoped_lock lock(mutex_);
  const Tally tally = count_by_top_bits(values, counts_.get());
  zeros_ += tally.zeros;
  extremes_ = {std::min(extremes_.low, tally.low), std::max(extremes_.high, tally.high)};
  return tally.finite;
}

void Histogram::merge(std::span<const int64_t> counts, uint64_t zeros, const Range& extremes) {
  const std::scoped_lock lock(mutex_);
  for (size_t key = 0; key < std::min<size_t>(key_count, counts.size()); ++key)
    counts_.get()[key] += counts[key];
  zeros_ += zeros;
  extremes_ = {std::min(extremes_.low, extremes.low), std::max(extremes_.high, extremes.high)};
}

Statistics Histogram::statistics() const {
  if (extremes_.low > extremes_.high) return {};
  // Adding zero turns -0 into 0; which of the two a minimum picks depends on the order.
  Statistics statistics{{extremes_.low + 0.0F, extremes_.high + 0.0F}, zeros_};
  const auto take = [&](uint32_t key) {
    if (const uint64_t count = counts_.get()[key])
      statistics.bins.push_back({static_cast<uint16_t>(key), count});
  };
  if (extremes_.low < 0) {
    for (uint32_t key = magnitude_key(extremes_.low) + 1; key-- > 0;) take(key | sign_bit);
  }
  for (uint32_t key = 0; key <= magnitude_key(std::max(extremes_.high, 0.0F)); ++key) take(key);
  return statistics;
}

}  // namespace planish
