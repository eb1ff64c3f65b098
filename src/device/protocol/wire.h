#pragma once

#include <nlohmann/json.hpp>

#include "runtime/timing.h"

// How the runtime's types are written in a message's head.

namespace planish {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Dim, size, symbol)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Loading, ms, falls_back)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layer, name, op, integer, mean_ms, on_cpu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SessionOptions, threads, optimize, profile, pool_memory)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RuntimeSettings, library, provider, provider_library, provider_options,
                                   session_options)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TimingOptions, seconds, min_runs, warmup_runs, max_runs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Machine, host, system, architecture, processor, family, processors,
                                   memory_bytes, accelerators)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Conditions, clock_mhz, clock_limit_mhz, governor, power_mode,
                                   temperature_c, throttled, peak_memory_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Latency, mean_ms, median_ms, p90_ms, p99_ms, throughput_qps, runs, spread,
                                   conditions)

template <typename AnyJson>
void to_json(AnyJson& json, const Port& port) {
  json = {{"name", port.name}, {"dtype", port.type.dtype}};
  if (port.type.dims) json["dims"] = *port.type.dims;
}

template <typename AnyJson>
void from_json(const AnyJson& json, Port& port) {
  port = {json.at("name"), {json.at("dtype")}};
  if (json.contains("dims")) port.type.dims = json["dims"].template get<Dims>();
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Signature, inputs, outputs, metadata)

}  // namespace planish
