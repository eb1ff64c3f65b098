#pragma once

#include "deploy/ladder.h"
#include "deploy/quantization.h"
#include "deploy/rig.h"
#include "deploy/units.h"
#include "runtime/timing.h"

namespace planish {

/// What the search works with. All of it outlives the search.
struct Bench {
  Job& job;
  Quantizer& quantizer;
  /// On the samples that steer the search.
  Referee& referee;
  Rig& rig;
  std::optional<Path> cache;
};

/// Whether the rig has builds left to show the costs of layers, and one more to make use of them.
bool can_measure_times(const Rig& rig);

/// The job's own requests, and INT8 for the disputed layers if the rig can afford to try them.
Requests widest_requests(const Job& job, const Rig& rig);

/// The job's own requests, and one for each unit that `choice` takes out of its usual precision.
Requests requests_for(const Job& job, const Units& units, const Choice& choice);
Choice choice_for(const Job& job, const Units& units, const Requests& requests);

/// Measures each unit's time on the device in both precisions, the time of converting between them, and the
/// loss with each unit alone in INT8. Where the rig has no builds to spare, counts of products stand for the
/// times. `widest` has all the INT8 layers of `units`, and `usual` those of the job's placement.
Tradeoffs measure_tradeoffs(const Bench& bench, const Units& units, const Recipe& widest, const Recipe& usual,
                            Progress& progress);

}  // namespace planish
