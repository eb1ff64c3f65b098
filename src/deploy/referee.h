#pragma once

#include <mutex>

#include "base/progress.h"
#include "graph/model.h"
#include "metrics/metric.h"
#include "runtime/runtime.h"

namespace planish {

/// Compares builds with the float model on one data set. The float outputs are kept while they fit in memory.
/// What it is given outlives it.
class Referee {
 public:
  /// The float model runs on `reference_runtime`, if there is one.
  Referee(const Runtime& runtime, const Model& reference, const Dataset& data, MetricOptions metric,
          const Runtime* reference_runtime = nullptr);

  const Dataset& data() const { return data_; }
  /// Covers the samples and the metric, unless that is a function.
  Digest fingerprint() const {
    return Hasher().add(data_.fingerprint()).add(options_.name).add(options_.layout).digest();
  }

  /// On the given feeds, or on all. Advances `progress` by one for each.
  Assessment assess(const Model& build, Progress& progress, const std::vector<size_t>& feeds = {});
  Assessment assess(Session& build, Progress& progress) { return assess(&build, progress, {}); }
  /// A mean of the feeds' own losses that a few large ones cannot dominate, as they do the plain mean of a
  /// few dozen. One broken feed still does.
  double typical_loss(const Model& build, Progress& progress, const std::vector<size_t>& feeds);
  /// The float model against itself.
  Assessment assess_reference(Progress& progress);

 private:
  using Judging =
      std::function<void(size_t position, size_t feed, const Outputs& found, const Outputs& reference)>;
  void run(Session* build, Progress& progress, const std::vector<size_t>& feeds, const Judging& judge);
  std::unique_ptr<Tally> start_tally();
  Assessment assess(Session* build, Progress& progress, const std::vector<size_t>& feeds);
  Outputs reference_outputs(size_t index, const Feed& feed);

  const Runtime& runtime_;
  const Runtime& reference_runtime_;
  const Model& reference_;
  const Dataset& data_;
  MetricOptions options_;
  Metric metric_;

  std::mutex mutex_;
  std::shared_ptr<Session> session_;
  std::map<size_t, Outputs> kept_;
  size_t kept_bytes_ = 0;
};

}  // namespace planish
