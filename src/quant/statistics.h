#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace planish {

struct Range {
  float low = 0;
  float high = 0;
  bool operator==(const Range&) const = default;
};

/// The values whose floats share their top 16 bits: a span of under 0.8% of their size.
struct Bin {
  uint16_t key;
  uint64_t count;

  Range edges() const;
  bool operator==(const Bin&) const = default;
};

/// How a tensor's values are distributed. The bins are the same for every tensor, so nothing has to be known
/// beforehand, and the result does not depend on the order or batching of the samples.
struct Statistics {
  Range extremes;
  uint64_t zeros = 0;
  /// In the order of their values, without the empty ones. Exact zeros are in none.
  std::vector<Bin> bins;

  uint64_t count() const;
  bool operator==(const Statistics&) const = default;
};

/// By tensor name.
using StatisticsTable = std::map<std::string, Statistics>;

/// Gathers statistics, from any number of threads, in memory that does not grow.
class Histogram {
 public:
  Histogram();

  /// False if a value is NaN or infinite, after which the statistics mean nothing.
  [[nodiscard]] bool add(std::span<const float> values);
  /// Adds values that were counted elsewhere: `counts` has an entry for each key, without the zeros.
  void merge(std::span<const int64_t> counts, uint64_t zeros, const Range& extremes);
  Statistics statistics() const;

 private:
  struct Free {
    void operator()(uint64_t* counts) const { std::free(counts); }
  };

  std::mutex mutex_;
  /// One for each key. Few pages of it are ever touched.
  std::unique_ptr<uint64_t, Free> counts_;
  uint64_t zeros_ = 0;
  Range extremes_;
};

}  // namespace planish
