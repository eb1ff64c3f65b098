#pragma once

#include "base/cache.h"
#include "quant/statistics.h"

namespace planish {

/// The statistics that one set of samples gave, by the fingerprint of each tensor. They live in one file.
class StatisticsCache {
 public:
  /// A file that is missing, damaged or of another format version counts as empty.
  StatisticsCache(const Path& folder, const Digest& samples);

  const Statistics* find(const Digest& tensor) const;
  void add(const Digest& tensor, Statistics statistics);

  /// Writes atomically, and drops the oldest entries past a size limit.
  void save() const;

 private:
  CacheEntry file_;
  /// Oldest first.
  std::vector<std::pair<Digest, Statistics>> entries_;
};

}  // namespace planish
