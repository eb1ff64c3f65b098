#pragma once

#include <functional>
#include <map>

#include "base/json.h"
#include "data/dataset.h"

namespace planish {

/// One tensor for each output of a model.
using Outputs = std::vector<Tensor>;

/// A figure with its 95% interval.
struct Interval {
  double value = 0;
  double low = 0;
  double high = 0;
};

/// How near one output is to the reference's, as signal to noise.
struct OutputAgreement {
  std::string name;
  double snr_db = 0;
  double worst_channel_snr_db = 0;
};

/// What a metric makes of a build on some samples. Scores and drops are in points, from 0 to 100.
struct Assessment {
  /// "top1", "map", "miou", "distance", or the name of the user's own.
  std::string metric;
  size_t samples = 0;

  // With labels:
  std::optional<double> score;
  std::optional<double> reference_score;
  /// The reference's score less the build's, with the paired interval.
  std::optional<Interval> drop;

  // With a reference:
  /// Smooth, steady on a dozen samples, 0 for the reference itself, and in proportion to the power of the
  /// error in the outputs, so that what separate layers add to it sums up. It ranks builds, and has no unit.
  double loss = 0;
  /// The drop to expect on other samples like these. This is what the budget limits.
  Interval estimated_drop;
  std::vector<OutputAgreement> outputs;

  /// Others that the metric reports: "top5", "reference_top5", "agreement", "kl_divergence"...
  std::map<std::string, double> figures;
  /// Not empty if the reference's own score shows that labels or preprocessing are wrong. Says so to the
  /// user.
  std::string implausible;
};

/// The `loss` of a build that gives NaN or infinity where the reference gives a number.
constexpr double broken_loss = 1e12;

/// The score is under "score", and for the built-in metrics also under their name.
Json to_json(const Assessment& assessment);

/// Gathers one build's results on one data set, in memory that does not grow with the size of the outputs.
class Tally {
 public:
  virtual ~Tally() = default;

  /// Once for each feed at most, from any thread, in any order. `reference` is null for all feeds or for
  /// none.
  virtual void add(size_t feed, const Outputs& found, const Outputs* reference) = 0;
  /// Of the feeds that were added.
  virtual Assessment assess() const = 0;
};

/// Starts a tally. The data outlives it.
using Metric = std::function<std::unique_ptr<Tally>(const Dataset& data)>;

/// The user's own score of one feed's outputs, in points; more is better. It is called one feed at a time.
using ScoreFunction = std::function<double(const Dataset& data, size_t feed, const Outputs& outputs)>;

struct MetricOptions {
  /// Empty chooses by the labels and by the model's outputs.
  std::string name;
  ScoreFunction score;
  /// How a detector's or segmenter's outputs are read (docs/metrics.md); empty to recognize them.
  std::string layout;
};

/// `sample` is what the model gives for the first feed of `data`. Throws if the metric does not fit the
/// model.
Metric choose_metric(const MetricOptions& options, const Signature& model, const Dataset& data,
                     const Outputs& sample);

}  // namespace planish
