#pragma once

#include <nlohmann/json.hpp>

#include "runtime/timing.h"

// How the runtime's types are written in a message's head.

namespace planish {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Dim, size, symbol)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Loading, ms, falls_back)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layer, name, op, integer, mean_ms, on_cpu, nodes, converts, is_opaque)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SessionOptions, threads, optimize, profile, pool_memory)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TrtexecSettings, path, arguments, plugins, python, timing_caches,
                                   optimization_level, cuda_graph, timeout)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RuntimeSettings, library, provider, provider_library, provider_options,
                                   session_options, trtexec, litert_library)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TimingOptions, seconds, min_runs, warmup_runs, max_runs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Machine, host, system, architecture, processor, family, processors,
                                   memory_bytes, accelerators)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Conditions, clock_mhz, clock_limit_mhz, governor, power_mode,
                                   temperature_c, throttled, peak_memory_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Latency, mean_ms, median_ms, p90_ms, p99_ms, throughput_qps, runs, spread,
                                   conditions, is_mean_only)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShapeRange, min, opt, max, test)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Precisions, fp16, int8, by_types, fp32_layers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CompileOptions, precisions, shapes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MeasureOptions, shapes, clock, seconds, runs, warmup_runs, layers, threads)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Delegation, delegate, share, partitions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurement, latency, layers, shapes, load_ms, gpu_memory_bytes, command,
                                   warnings, first_run_ms, peak_memory_bytes, delegation)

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
