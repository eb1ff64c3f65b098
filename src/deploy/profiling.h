#pragma once

#include "base/json.h"
#include "device/device.h"

namespace planish {

/// The time of each kernel that the runtime really runs, from a session of its own.
/// Throws if the runtime is to use an accelerator, and gives it no kernel.
std::vector<Layer> profile_layers(Device& device, const Runtime& runtime, const Artifact& artifact,
                                  const Feed& feed, int threads, double seconds);

/// Says which kernels an accelerator left to the CPU; empty if there are none, or no accelerator.
std::string fallback_warning(const Runtime& runtime, const std::vector<Layer>& layers);

/// The members "latency_ms", "throughput_qps", "runs", "spread" and "conditions".
Json to_json(const Latency& latency);
Json to_json(const std::vector<Layer>& layers);
/// Those, with the layers, the warnings, and whatever else the tool told.
Json to_json(const Measurement& found);
/// How many layers of an engine only convert tensors, and their time.
Json reformats_json(const std::vector<Layer>& layers);
/// Whether so much of the time is in layers that an engine says nothing about, that it cannot be shared out.
bool is_mostly_opaque(const std::vector<Layer>& layers);
Json describe(const Machine& machine);
/// Where a measurement was made.
Json describe(const Device& device, const Runtime& runtime, int threads);

}  // namespace planish
