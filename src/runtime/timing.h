#pragma once

#include <span>
#include <vector>

#include "base/progress.h"
#include "runtime/runtime.h"

namespace planish {

struct Latency {
  double mean_ms = 0;
  double median_ms = 0;
  double p99_ms = 0;
  /// Runs a second, one after another.
  double throughput_qps = 0;
  size_t runs = 0;
};

struct TimingOptions {
  /// Each session is measured for at least this long, and at least `min_runs` times.
  double seconds = 1.0;
  size_t min_runs = 15;
  size_t warmup_runs = 3;
};

/// The latency of each session on `feed`. They take turns in short blocks, so that drift in the machine
/// hits all alike while each still finds its own data in the caches, as in real use.
std::vector<Latency> time_sessions(std::span<Session* const> sessions, const Feed& feed,
                                   const TimingOptions& options, Progress& progress);

}  // namespace planish
