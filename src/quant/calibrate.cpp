#include "quant/calibrate.h"

#include <cmath>

#include "base/error.h"
#include "graph/fingerprint.h"
#include "quant/statistics_cache.h"

namespace planish {
namespace {

[[noreturn]] void fail_not_finite(const Model& model, const Value& tensor, const Feed& feed) {
  const auto inputs = model.signature().inputs;
  for (size_t index = 0; index < feed.size(); ++index) {
    if (is_float(feed[index].dtype()) &&
        !std::ranges::all_of(feed[index].to_doubles(), [](double value) { return std::isfinite(value); })) {
      fail("input '{}' holds NaN or infinity", inputs[index].name);
    }
  }
  fail("tensor '{}' holds NaN or infinity, so it has no range to quantize", tensor.name);
}

std::vector<Statistics> measure(const Runtime& runtime, const Model& model, const Values& tensors,
                                const Dataset& data, Progress& progress) {
  std::vector<Histogram> histograms(tensors.size());
  progress.begin("Calibrating", data.size());
  const auto count = [&](const Observation& seen) {
    if (!histograms[seen.tensor].add(seen.values))
      fail_not_finite(model, *tensors[seen.tensor], data.feed(seen.sample));
  };
  observe(runtime, model, tensors, data, count, progress);
  std::vector<Statistics> statistics;
  statistics.reserve(histograms.size());
  for (const Histogram& histogram : histograms) statistics.push_back(histogram.statistics());
  return statistics;
}

}  // namespace

Calibration calibrate(const Runtime& runtime, const Model& model, const Values& tensors, const Dataset& data,
                      const std::optional<Path>& cache_folder, Progress& progress) {
  if (tensors.empty()) return {};
  std::optional<StatisticsCache> cache;
  std::optional<Fingerprints> fingerprints;
  if (cache_folder) {
    // An accelerator may compute in less than float32.
    cache.emplace(*cache_folder, Hasher().add(data.fingerprint()).add(runtime.peculiarities()).digest());
    fingerprints.emplace(model);
  }

  Calibration calibration;
  Values missing;
  for (const Value* tensor : tensors) {
    if (const Statistics* known = cache ? cache->find(fingerprints->of(*tensor)) : nullptr) {
      calibration.statistics[tensor->name] = *known;
    } else {
      missing.push_back(tensor);
    }
  }
  calibration.cached = missing.empty();
  if (calibration.cached) return calibration;

  const std::vector<Statistics> measured = measure(runtime, model, missing, data, progress);
  for (size_t index = 0; index < missing.size(); ++index) {
    calibration.statistics[missing[index]->name] = measured[index];
    if (cache) cache->add(fingerprints->of(*missing[index]), measured[index]);
  }
  try {
    if (cache) cache->save();
  } catch (const Error& error) {
    progress.note(fmt::format("the statistics were not cached: {}", error.what()));
  }
  return calibration;
}

}  // namespace planish
