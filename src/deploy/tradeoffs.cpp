#include "deploy/tradeoffs.h"

#include <numeric>

#include "base/cache.h"
#include "deploy/profiling.h"
#include "graph/fingerprint.h"
#include "graph/io.h"
#include "quant/observe.h"

namespace planish {
namespace {

// The profiler adds time to every kernel, and the machine's speed drifts. So a profile only shares out the
// time that the build takes in turn with the others.
std::vector<std::vector<double>> unit_times(const Bench& bench, const Units& units,
                                            const std::vector<const Model*>& builds) {
  const std::vector<Latency> latencies = time_builds(bench, builds, {.seconds = 0.5, .min_runs = 5});
  std::vector<std::vector<double>> times;
  for (const Model* build : builds) {
    const double measured = latencies[times.size()].median_ms;
    auto& own = times.emplace_back(units.times(profile_build(bench, *build)));
    const double profiled = std::reduce(own.begin(), own.end());
    for (double& time : own) time *= profiled > 0 ? measured / profiled : 0;
  }
  return times;
}

// What a build with every other unit in INT8 takes beyond its units is spent on conversions.
void add_conversions(const Bench& bench, const Units& units, const Choice& alternating, double measured_ms,
                     Tradeoffs& tradeoffs) {
  const auto crossings = units.crossings();
  Values tensors;
  for (const Units::Crossing& crossing : crossings) tensors.push_back(crossing.tensor);
  const auto sizes = element_counts(onnxruntime(), bench.job.model(), tensors, bench.referee.data());

  double elements = 0;
  for (size_t index = 0; index < crossings.size(); ++index) {
    if (alternating[crossings[index].from] != alternating[crossings[index].to])
      elements += static_cast<double>(sizes[index]);
  }
  if (elements == 0) return;
  const double rate = std::max(0.0, measured_ms - predicted_ms(tradeoffs, alternating)) / elements;
  for (size_t index = 0; index < crossings.size(); ++index) {
    tradeoffs.conversions.push_back(
        {crossings[index].from, crossings[index].to, rate * static_cast<double>(sizes[index])});
  }
}

// So many that all units together take about a minute of one processor's time, spread over the data.
std::vector<size_t> sensitivity_feeds(const Bench& bench, const Tradeoffs& tradeoffs) {
  const double pass_ms =
      predicted_ms(tradeoffs, Choice(tradeoffs.units.size())) * static_cast<double>(tradeoffs.units.size());
  // Powers of two, so that noise in the times seldom changes the number.
  const size_t affordable =
      std::bit_floor(static_cast<size_t>(std::clamp(30'000 / (pass_ms + 1e-9), 2.0, 16.0)));
  const size_t available = bench.referee.data().size();
  std::vector<size_t> feeds(std::min(affordable, available));
  for (size_t index = 0; index < feeds.size(); ++index) feeds[index] = index * available / feeds.size();
  return feeds;
}

void measure_sensitivities(const Bench& bench, const Units& units, const Recipe& recipe, Tradeoffs& tradeoffs,
                           Progress& progress) {
  const std::vector<size_t> feeds = sensitivity_feeds(bench, tradeoffs);
  std::optional<CacheEntry> cache;
  std::string known;
  if (bench.cache) {
    Hasher key;
    key.add(Fingerprints(bench.quantizer.build(recipe)).of_model()).add(bench.referee.fingerprint());
    key.add(bench.job.runtime().peculiarities());
    for (const Tradeoffs::Unit& unit : tradeoffs.units) key.add(int64_t{unit.free});
    known = cache.emplace(*bench.cache, "sensitivities", 1, key.digest()).read();
  }
  std::string measured;
  std::string_view remembered = known;
  progress.begin("Measuring sensitivity", units.size() * feeds.size());
  for (size_t unit = 0; unit < units.size(); ++unit) {
    double& sensitivity = tradeoffs.units[unit].sensitivity;
    if (!remembered.empty() || !tradeoffs.units[unit].starts_in_int8) {
      sensitivity = remembered.empty() ? 0 : take<double>(remembered);
      progress.advance(feeds.size());
    } else {
      Requests alone;
      for (size_t other = 0; other < units.size(); ++other) {
        alone[units.layer(other).id()] = {other == unit ? Precision::int8 : Precision::floating};
      }
      sensitivity = bench.referee.assess(bench.quantizer.build(recipe, alone), progress, feeds).loss;
    }
    put(measured, sensitivity);
    try {
      if (cache && measured.size() > known.size()) cache->write(measured);
    } catch (const Error&) {
      cache.reset();
    }
  }
}

}  // namespace

std::vector<Latency> time_builds(const Bench& bench, const std::vector<const Model*>& builds,
                                 const TimingOptions& options) {
  std::vector<std::unique_ptr<Session>> owners;
  std::vector<Session*> sessions;
  for (const Model* build : builds) {
    owners.push_back(bench.job.runtime().load(to_image(*build), {.threads = bench.threads}));
    sessions.push_back(owners.back().get());
  }
  return bench.job.device().time(sessions, bench.feed, options);
}

std::vector<Layer> profile_build(const Bench& bench, const Model& build) {
  return profile_layers(bench.job.device(), bench.job.runtime(), to_image(build), bench.feed, bench.threads,
                        1);
}

Requests requests_for(const Job& job, const Units& units, const Choice& choice) {
  Requests requests = job.requests();
  for (size_t unit = 0; unit < units.size(); ++unit) {
    if (!choice[unit] && units.layer(unit).is_int8())
      requests.try_emplace(units.layer(unit).id(), Precision::floating, "");
  }
  return requests;
}

Tradeoffs measure_tradeoffs(const Bench& bench, const Units& units, const Recipe& recipe,
                            Progress& progress) {
  Tradeoffs tradeoffs;
  Choice alternating;
  for (size_t unit = 0; unit < units.size(); ++unit) {
    const Kernel& layer = units.layer(unit);
    const bool free = layer.is_int8() && !bench.job.requests().contains(layer.id());
    tradeoffs.units.push_back({.free = free, .starts_in_int8 = layer.is_int8()});
    alternating.push_back(layer.is_int8() && (!free || unit % 2 == 0));
  }
  const Model in_int8 = bench.quantizer.build(recipe);
  const Model mixed = bench.quantizer.build(recipe, requests_for(bench.job, units, alternating));
  const auto times = unit_times(bench, units, {&bench.job.model(), &in_int8, &mixed});
  for (size_t unit = 0; unit < units.size(); ++unit) {
    tradeoffs.units[unit].float_ms = times[0][unit];
    tradeoffs.units[unit].int8_ms = times[1][unit];
  }
  add_conversions(bench, units, alternating, std::reduce(times[2].begin(), times[2].end()), tradeoffs);
  measure_sensitivities(bench, units, recipe, tradeoffs, progress);
  return tradeoffs;
}

}  // namespace planish
