#include "deploy/profiling.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"

namespace planish {
namespace {

template <typename T>
Json if_known(const T& value) {
  return value == T{} ? Json() : Json(value);
}

}  // namespace

std::vector<Layer> profile_layers(Device& device, const Runtime& runtime, const Artifact& artifact,
                                  const Feed& feed, int threads, double seconds) {
  const TimingOptions runs = profiling_runs(seconds);
  const auto session = runtime.load(artifact, {.threads = threads, .profile = true});
  device.time(std::array{session.get()}, feed, runs);
  std::vector<Layer> layers = session->layer_times(runs.warmup_runs);
  if (!runtime.provider().empty() && std::ranges::all_of(layers, &Layer::on_cpu)) {
    fail("device '{}': {} took no node of the model, so all of it ran on the CPU", device.settings().name,
         runtime.provider());
  }
  return layers;
}

std::string fallback_warning(const Runtime& runtime, const std::vector<Layer>& layers) {
  std::set<std::string> kinds;
  for (const Layer& layer : layers) {
    if (layer.on_cpu) kinds.insert(layer.op);
  }
  if (runtime.provider().empty() || kinds.empty()) return "";
  return fmt::format("{} left {} of {} kernels to the CPU: {}", runtime.provider(),
                     std::ranges::count_if(layers, &Layer::on_cpu), layers.size(), fmt::join(kinds, ", "));
}

Json to_json(const Latency& latency) {
  const Conditions& conditions = latency.conditions;
  return {{"latency_ms",
           {{"mean", latency.mean_ms},
            {"median", latency.median_ms},
            {"p90", if_known(latency.p90_ms)},
            {"p99", if_known(latency.p99_ms)}}},
          {"throughput_qps", latency.throughput_qps},
          {"runs", latency.runs},
          {"spread", latency.p90_ms > 0 ? Json(latency.spread) : Json()},
          {"conditions",
           {{"clock_mhz", if_known(conditions.clock_mhz)},
            {"clock_limit_mhz", if_known(conditions.clock_limit_mhz)},
            {"governor", if_known(conditions.governor)},
            {"power_mode", if_known(conditions.power_mode)},
            {"temperature_c", if_known(conditions.temperature_c)},
            {"throttled", conditions.throttled}}}};
}

Json to_json(const std::vector<Layer>& layers) {
  Json json = Json::array();
  for (const Layer& layer : layers) {
    json.push_back({{"name", layer.name},
                    {"op", layer.op},
                    {"integer", layer.is_opaque ? Json() : Json(layer.integer)},
                    {"on_cpu", layer.on_cpu},
                    {"mean_ms", layer.mean_ms}});
  }
  return json;
}

bool is_mostly_opaque(const std::vector<Layer>& layers) {
  double balance = 0;
  for (const Layer& layer : layers) balance += layer.is_opaque ? 3 * layer.mean_ms : -layer.mean_ms;
  return balance > 0;
}

Json reformats_json(const std::vector<Layer>& layers) {
  double converting_ms = 0;
  double total_ms = 0;
  for (const Layer& layer : layers) {
    total_ms += layer.mean_ms;
    converting_ms += layer.converts ? layer.mean_ms : 0;
  }
  return {{"count", std::ranges::count_if(layers, &Layer::converts)},
          {"ms", converting_ms},
          {"share", total_ms > 0 ? converting_ms / total_ms : 0}};
}

Json to_json(const Measurement& found) {
  Json json{{"load_ms", found.load_ms}};
  if (found.first_run_ms > 0) json["first_run_ms"] = found.first_run_ms;
  json.update(to_json(found.latency));
  if (found.latency.is_mean_only) json["latency_ms"]["median"] = nullptr;
  if (found.gpu_memory_bytes > 0) json["gpu_memory_bytes"] = found.gpu_memory_bytes;
  if (found.peak_memory_bytes > 0) json["peak_memory_bytes"] = found.peak_memory_bytes;
  json["layers"] = to_json(found.layers);
  for (size_t index = 0; index < found.layers.size(); ++index)
    json["layers"][index].update({{"source", nullptr}, {"nodes", found.layers[index].nodes}});
  Latency latency = found.latency;
  latency.is_mean_only = false;
  json["warnings"] = found.warnings;
  for (const std::string& doubt : doubts(latency)) json["warnings"].push_back(doubt);
  const auto& [delegate, share, partitions] = found.delegation;
  if (share.empty()) return json;
  json["delegation"] = {{"delegate", delegate}, {"share", share}, {"partitions", if_known(partitions)}};
  if (share == "partial")
    json["warnings"].push_back(
        fmt::format("{} runs only a part of the model, in {} partitions; LiteRT's own kernels run the rest",
                    delegate, partitions));
  return json;
}

Json describe(const Machine& machine) {
  return {{"host", machine.host},
          {"system", machine.system},
          {"architecture", machine.architecture},
          {"processor", machine.processor},
          {"family", to_string(machine.family)},
          {"processors", machine.processors},
          {"memory_bytes", machine.memory_bytes},
          {"accelerators", machine.accelerators}};
}

Json describe(const Device& device, const Runtime& runtime, int threads) {
  Json json{{"name", device.settings().name}};
  json.update(describe(device.machine()));
  json.update({{"threads", threads == 0 ? device.machine().processors : threads},
               {"runtime", fmt::format("{} {}", runtime.name(), runtime.version())},
               {"provider", runtime.provider().empty() ? "CPU" : runtime.provider()}});
  if (!runtime.results_from().empty()) json["results_from"] = runtime.results_from();
  if (runtime.compute_capability() > 0)
    json.update({{"threads", nullptr}, {"compute_capability", runtime.compute_capability()}});
  return json;
}

}  // namespace planish
