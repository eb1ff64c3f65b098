#pragma once

#include "deploy/tradeoffs.h"
#include "runtime/timing.h"

namespace planish {

/// A build that was judged, and timed if the rig could afford it.
struct Build : Variant {
  std::string name;
  bool quantized = false;
  /// With the job's plan, these two make the build again.
  Requests requests;
  Recovery recovery;
  std::map<std::string, double> layer_snr_db;

  Assessment assessment;
  bool within_budget = false;
  std::optional<Latency> latency;
  /// Over the first candidate, timed in turn with it. 0 without a latency.
  double speedup = 0;
};

struct SearchLimits {
  /// In the metric's points.
  double max_drop = 1;
  std::chrono::steady_clock::time_point end = std::chrono::steady_clock::time_point::max();
};

struct SearchResult {
  /// The baseline comes first: the model as it was given or, for an engine, simplified.
  std::vector<Build> candidates;
  /// Positions in `candidates`, from the best to deliver to the float build, which is last.
  std::vector<size_t> ranking;
  /// Empty if the search ended before they were measured.
  std::optional<Tradeoffs> tradeoffs;
  bool timed_out = false;
  /// What the compiler said of the build that ended the search, if one did.
  std::string failure;
};

/// Looks for the fastest build whose estimated drop, at the top of its interval, is within the budget.
/// `progress` is the one that the bench's quantizer reports to, and stops it at the time limit.
SearchResult search(const Bench& bench, const Units& units, const SearchLimits& limits, Progress& progress);

}  // namespace planish
