#include "deploy/tradeoffs.h"

#include <climits>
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
                                            const std::vector<const Variant*>& builds) {
  const std::vector<Latency> latencies = bench.rig.time(builds, {.seconds = 0.5, .min_runs = 5});
  std::vector<std::vector<double>> times;
  for (const Variant* build : builds) {
    const double measured = latencies[times.size()].median_ms;
    auto& own = times.emplace_back(units.times(bench.rig.profile(*build)));
    const double profiled = std::reduce(own.begin(), own.end());
    for (double& time : own) time *= profiled > 0 ? measured / profiled : 0;
  }
  return times;
}

// What a build with some units in INT8 takes beyond its units is spent on conversions.
void add_conversions(const Bench& bench, const Units& units, const Choice& mixed, double measured_ms,
                     Tradeoffs& tradeoffs) {
  const auto crossings = units.crossings();
  Values tensors;
  for (const Units::Crossing& crossing : crossings) tensors.push_back(crossing.tensor);
  const auto sizes = element_counts(onnxruntime(), bench.job.model(), tensors, bench.referee.data());

  double elements = 0;
  for (size_t index = 0; index < crossings.size(); ++index) {
    if (mixed[crossings[index].from] != mixed[crossings[index].to])
      elements += static_cast<double>(sizes[index]);
  }
  if (elements == 0) return;
  const double rate = std::max(0.0, measured_ms - predicted_ms(tradeoffs, mixed)) / elements;
  for (size_t index = 0; index < crossings.size(); ++index) {
    tradeoffs.conversions.push_back(
        {crossings[index].from, crossings[index].to, rate * static_cast<double>(sizes[index])});
  }
}

// So many that all units together take about a minute of one processor's time, spread over the data.
std::vector<size_t> sensitivity_feeds(const Bench& bench, const Tradeoffs& tradeoffs,
                                      const std::vector<double>& products) {
  // An engine's time says nothing of its simulation's.
  constexpr double products_per_ms = 1e8;
  const double run_ms = bench.rig.builds_left() || !tradeoffs.is_measured
                            ? std::reduce(products.begin(), products.end()) / products_per_ms
                            : predicted_ms(tradeoffs, Choice(tradeoffs.units.size()));
  const double pass_ms = run_ms * static_cast<double>(tradeoffs.units.size());
  // Powers of two, so that noise in the times seldom changes the number.
  const size_t affordable =
      std::bit_floor(static_cast<size_t>(std::clamp(30'000 / (pass_ms + 1e-9), 2.0, 16.0)));
  const size_t available = bench.referee.data().size();
  std::vector<size_t> feeds(std::min(affordable, available));
  for (size_t index = 0; index < feeds.size(); ++index) feeds[index] = index * available / feeds.size();
  return feeds;
}

void measure_sensitivities(const Bench& bench, const Units& units, const Recipe& recipe,
                           const std::vector<size_t>& feeds, Tradeoffs& tradeoffs, Progress& progress) {
  std::optional<CacheEntry> cache;
  std::string known;
  if (bench.cache) {
    Hasher key;
    key.add(Fingerprints(bench.quantizer.build(recipe).model).of_model()).add(bench.referee.fingerprint());
    key.add(bench.rig.judge().peculiarities());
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
      sensitivity = bench.referee.assess(bench.quantizer.build(recipe, alone).model, progress, feeds).loss;
    }
    put(measured, sensitivity);
    try {
      if (cache && measured.size() > known.size()) cache->write(measured);
    } catch (const Error&) {
      cache.reset();
    }
  }
}

std::vector<double> count_products(const Bench& bench, const Units& units) {
  Values results;
  for (size_t unit = 0; unit < units.size(); ++unit) results.push_back(units.layer(unit).node->output());
  const auto sizes = element_counts(onnxruntime(), bench.job.model(), results, bench.referee.data());
  std::vector<double> products;
  for (size_t unit = 0; unit < units.size(); ++unit) {
    const Kernel& layer = units.layer(unit);
    products.push_back(static_cast<double>(sizes[unit]) * static_cast<double>(layer.weights().size()) /
                       static_cast<double>(layer.channel_count()));
  }
  return products;
}

constexpr int builds_to_measure = 3;

void measure_times(const Bench& bench, const Units& units, const Recipe& widest, const Recipe& usual,
                   Tradeoffs& tradeoffs) {
  // Where disputed layers are in float, the usual build has conversions enough.
  Choice mixed = choice_for(bench.job, units, bench.job.requests());
  const bool is_usual_mixed = &widest != &usual;
  for (size_t unit = 1; unit < units.size() && !is_usual_mixed; unit += 2)
    mixed[unit] = mixed[unit] && !tradeoffs.units[unit].free;
  const Variant in_float{bench.job.model()};
  const Variant in_int8 = bench.quantizer.build(widest);
  const Variant in_both = is_usual_mixed
                              ? bench.quantizer.build(usual)
                              : bench.quantizer.build(usual, requests_for(bench.job, units, mixed));
  const auto times = unit_times(bench, units, {&in_float, &in_int8, &in_both});
  for (size_t unit = 0; unit < units.size(); ++unit) {
    tradeoffs.units[unit].float_ms = times[0][unit];
    tradeoffs.units[unit].int8_ms = times[1][unit];
  }
  add_conversions(bench, units, mixed, std::reduce(times[2].begin(), times[2].end()), tradeoffs);
}

}  // namespace

bool can_measure_times(const Rig& rig) { return rig.builds_left().value_or(INT_MAX) >= builds_to_measure; }

Requests widest_requests(const Job& job, const Rig& rig) {
  Requests requests = job.requests();
  // The baseline takes one build.
  if (rig.builds_left().value_or(INT_MAX) <= builds_to_measure || job.settings().fp8) return requests;
  for (const Kernel& kernel : job.placement().kernels()) {
    if (kernel.role == Role::weighted && kernel.doubt.kind == Doubt::Kind::disputed)
      requests.try_emplace(kernel.id(), Precision::int8, "");
  }
  return requests;
}

Requests requests_for(const Job& job, const Units& units, const Choice& choice) {
  Requests requests = job.requests();
  for (size_t unit = 0; unit < units.size(); ++unit) {
    const Kernel& usual = *job.placement().kernel_of(units.layer(unit).node);
    if (choice[unit] != usual.is_int8())
      requests.try_emplace(usual.id(), choice[unit] ? Precision::int8 : Precision::floating, "");
  }
  return requests;
}

Choice choice_for(const Job& job, const Units& units, const Requests& requests) {
  const Placement placement(job.model(), job.placement().kernels(), requests);
  Choice choice;
  for (size_t unit = 0; unit < units.size(); ++unit)
    choice.push_back(placement.kernel_of(units.layer(unit).node)->is_int8());
  return choice;
}

Tradeoffs measure_tradeoffs(const Bench& bench, const Units& units, const Recipe& widest, const Recipe& usual,
                            Progress& progress) {
  Tradeoffs tradeoffs{.is_measured = &widest != &usual || can_measure_times(bench.rig)};
  if (tradeoffs.is_measured && (bench.rig.builds_left() || !bench.job.runtime().provider().empty()))
    tradeoffs.is_measured = !is_mostly_opaque(bench.rig.profile({bench.job.model()}));
  const std::vector<double> products = bench.rig.builds_left() || !tradeoffs.is_measured
                                           ? count_products(bench, units)
                                           : std::vector<double>(units.size());
  for (size_t unit = 0; unit < units.size(); ++unit) {
    const Kernel& layer = units.layer(unit);
    tradeoffs.units.push_back({.float_ms = products[unit],
                               .int8_ms = products[unit] / 2,
                               .free = layer.is_int8() && !bench.job.requests().contains(layer.id()),
                               .starts_in_int8 = layer.is_int8()});
  }
  if (tradeoffs.is_measured) measure_times(bench, units, widest, usual, tradeoffs);
  measure_sensitivities(bench, units, widest, sensitivity_feeds(bench, tradeoffs, products), tradeoffs,
                        progress);
  return tradeoffs;
}

}  // namespace planish
