#pragma once

#include <array>
#include <cmath>
#include <mutex>

#include "metrics/metric.h"

namespace planish {

/// How far a build's outputs lie from the reference's, channel by channel. See docs/metrics.md.
class Distance {
 public:
  explicit Distance(const std::vector<Port>& outputs);

  /// From any thread.
  void add(size_t feed, const Outputs& found, const Outputs& reference);

  /// Sets `loss`, `estimated_drop` and `outputs`.
  void assess(Assessment& assessment) const;

  /// Whether the build gave NaN or infinity where the reference gave a number.
  bool broken() const;

  /// Feeds are dealt into this many parts, which the interval draws from.
  static constexpr size_t parts = 16;

  /// The reference's values in one channel, and the build's errors there.
  struct Channel {
    double count = 0;
    double sum = 0;
    double squares = 0;
    double least = INFINITY;
    double most = -INFINITY;
    std::array<double, parts> noise{};
    std::array<double, parts> counts{};

    void merge(const Channel& other);
  };
  using Channels = std::vector<Channel>;

  struct Output {
    std::string name;
    /// As one channel, along axis 1, and along the last axis. Empty for an axis whose size varies.
    std::array<Channels, 3> views;
    bool seen = false;
    bool broken = false;
    /// For what is equal or not: ids, and shapes. The share that differs, summed over each part's feeds.
    std::array<double, parts> unequal{};
  };

 private:
  mutable std::mutex mutex_;
  std::vector<Output> outputs_;
  std::array<double, parts> feeds_{};
};

}  // namespace planish
