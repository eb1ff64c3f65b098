#include "deploy/profiling.h"

#include <chrono>
#include <nlohmann/json.hpp>

namespace planish {

std::vector<Layer> profile_layers(const Runtime& runtime, const Artifact& artifact, const Feed& feed,
                                  int threads, double seconds, Progress& progress) {
  constexpr size_t warmup_runs = 2;
  constexpr size_t least_runs = 3;
  constexpr size_t most_runs = 30;
  progress.begin("Timing layers", warmup_runs + most_runs);
  const auto session = runtime.load(artifact, {.threads = threads, .profile = true});
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  for (size_t run = 0; run < warmup_runs + most_runs; ++run) {
    if (run >= warmup_runs + least_runs && std::chrono::steady_clock::now() > deadline) break;
    session->run(feed);
    progress.advance();
  }
  return session->layer_times(warmup_runs);
}

Json to_json(const Latency& latency) {
  return {{"latency_ms", {{"mean", latency.mean_ms}, {"median", latency.median_ms}, {"p99", latency.p99_ms}}},
          {"throughput_qps", latency.throughput_qps},
          {"runs", latency.runs}};
}

Json to_json(const std::vector<Layer>& layers) {
  Json json = Json::array();
  for (const Layer& layer : layers) {
    json.push_back(
        {{"name", layer.name}, {"op", layer.op}, {"integer", layer.integer}, {"mean_ms", layer.mean_ms}});
  }
  return json;
}

}  // namespace planish
