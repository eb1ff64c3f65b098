#include "metrics/intervals.h"

#include <cmath>
#include <numeric>
#include <random>

#include "base/parallel.h"

namespace planish {
namespace {

constexpr double z95 = 1.96;

}  // namespace

Interval mean_interval(std::span<const double> values) {
  if (values.empty()) return {};
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  if (values.size() == 1) return {mean, mean, mean};
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  const double freedom = count - 1;
  // The first terms of the Cornish-Fisher series for Student's quantile.
  const double quantile = z95 + (2.373 + (2.823 + 2.556 / freedom) / freedom) / freedom;
  const double margin = quantile * std::sqrt(squares / freedom / count);
  return {mean, mean - margin, mean + margin};
}

Interval proportion_interval(double hits, double samples) {
  const double prior = z95 * z95;
  const double centre = (hits + prior / 2) / (samples + prior);
  const double margin = z95 * std::sqrt(hits * (samples - hits) / samples + prior / 4) / (samples + prior);
  return {hits / samples, centre - margin, centre + margin};
}

Interval paired_drop(double only_reference_right, double only_build_right, double samples) {
  const double lost = (only_reference_right + 1) / (samples + 2);
  const double won = (only_build_right + 1) / (samples + 2);
  const double margin = z95 * std::sqrt((lost + won - (lost - won) * (lost - won)) / (samples + 2));
  const double drop = (only_reference_right - only_build_right) / samples;
  return within_points(
      {100 * drop, 100 * std::min(lost - won - margin, drop), 100 * std::max(lost - won + margin, drop)},
      -100);
}

Interval bootstrap(size_t samples, const Statistic& statistic) {
  constexpr size_t rounds = 199;
  constexpr size_t tail = 4;
  const double value = statistic(std::vector<double>(samples, 1));
  std::vector<double> figures(rounds);
  parallel_for(rounds, [&](size_t round, size_t) {
    std::mt19937_64 random(round);
    std::vector<double> weights(samples);
    for (size_t draw = 0; draw < samples; ++draw) weights[random() % samples] += 1;
    figures[round] = statistic(weights);
  });
  std::ranges::sort(figures);
  return {value, std::min(figures[tail], value), std::max(figures[rounds - 1 - tail], value)};
}

Interval discounted(const Interval& interval) {
  return {(interval.value + interval.low) / 2, interval.low, interval.high};
}

Interval larger(const Interval& a, const Interval& b) {
  return {std::max(a.value, b.value), std::max(a.low, b.low), std::max(a.high, b.high)};
}

Interval within_points(const Interval& interval, double least) {
  const auto kept = [&](double points) { return std::clamp(points, least, 100.0); };
  return {kept(interval.value), kept(interval.low), kept(interval.high)};
}

}  // namespace planish
