#pragma once

#include "base/json.h"

#include "runtime/timing.h"

namespace planish {

/// The time of each kernel that the runtime really runs, from a session of its own.
std::vector<Layer> profile_layers(const Runtime& runtime, const Artifact& artifact, const Feed& feed,
                                  int threads, double seconds, Progress& progress);

/// The members "latency_ms", "throughput_qps" and "runs".
Json to_json(const Latency& latency);
Json to_json(const std::vector<Layer>& layers);

}  // namespace planish
