#pragma once

#include "deploy/ladder.h"
#include "deploy/quantization.h"
#include "deploy/units.h"
#include "runtime/timing.h"

namespace planish {

/// What the search works with. All of it outlives the search.
struct Bench {
  Job& job;
  Quantizer& quantizer;
  /// On the samples that steer the search.
  Referee& referee;
  /// What builds are timed on, and with how many threads.
  const Feed& feed;
  int threads = 0;
  std::optional<Path> cache;
};

/// In turn with each other.
std::vector<Latency> time_builds(const Bench& bench, const std::vector<const Model*>& builds,
                                 const TimingOptions& options);
std::vector<Layer> profile_build(const Bench& bench, const Model& build);

/// The job's own requests, with float for the units that `choice` takes out of INT8.
Requests requests_for(const Job& job, const Units& units, const Choice& choice);

/// Measures each unit's time on the device in both precisions, the time of converting between them, and the
/// loss with each unit alone in INT8. `recipe` has all the INT8 layers of the job's placement.
Tradeoffs measure_tradeoffs(const Bench& bench, const Units& units, const Recipe& recipe, Progress& progress);

}  // namespace planish
