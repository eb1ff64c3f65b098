#pragma once

#include <span>
#include <vector>

#include "base/progress.h"
#include "runtime/machine.h"
#include "runtime/runtime.h"

namespace planish {

/// Of runs that took these milliseconds; there is at least one.
Latency latency_of(std::vector<double> times, const Conditions& conditions);

/// Of a kernel's times. One pause by the scheduler is a hundred times as long as many a kernel, so the
/// extremes are left out.
double trimmed_mean(std::vector<int64_t> times);

/// Why the figures may not hold: noise, or throttling.
std::vector<std::string> doubts(const Latency& latency);

struct TimingOptions {
  /// Each session is measured for at least this long, and at least `min_runs` times.
  double seconds = 1.0;
  size_t min_runs = 15;
  size_t warmup_runs = 3;
  /// Ends the measurement early.
  size_t max_runs = SIZE_MAX;
};

/// For a session that records its kernels' times, beside a timing of that many seconds.
inline TimingOptions profiling_runs(double seconds) {
  return {.seconds = std::min(seconds, 3.0), .min_runs = 3, .warmup_runs = 2, .max_runs = 30};
}

/// The latency of each session on `feed`. They take turns in short blocks, so that drift in the machine
/// hits all alike while each still finds its own data in the caches, as in real use.
std::vector<Latency> time_sessions(std::span<Session* const> sessions, const Feed& feed,
                                   const TimingOptions& options, Progress& progress);

}  // namespace planish
