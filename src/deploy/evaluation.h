#pragma once

#include "base/json.h"
#include "base/progress.h"
#include "data/dataset.h"
#include "runtime/runtime.h"

namespace planish {

/// In percent.
struct Accuracy {
  double top1 = 0;
  double top5 = 0;
};

struct Interval {
  double value = 0;
  double low = 0;
  double high = 0;
};

/// How near one output is to the reference's.
struct OutputAgreement {
  std::string name;
  /// Signal to noise, over the whole output.
  double snr_db = 0;
};

struct Evaluation {
  size_t samples = 0;
  /// With labels.
  std::optional<Accuracy> accuracy;
  std::optional<Accuracy> reference_accuracy;
  /// Points of top-1 lost, with the paired 95% interval.
  std::optional<Interval> drop;
  /// With a reference, for a classifier: the percentage of equal top-1 classes, and the mean KL divergence.
  std::optional<double> agreement;
  std::optional<double> divergence;
  std::vector<OutputAgreement> outputs;
};

/// Runs `model`, and `reference` if there is one, on every sample. Several run at once, so the sessions
/// should have one thread each. Memory does not grow with the outputs.
Evaluation evaluate(Session& model, Session* reference, const Dataset& data, Progress& progress);

/// Runs a feed of a data set; an Error names the sample.
std::vector<Tensor> run_sample(Session& session, const Dataset& data, size_t index, const Feed& feed);

Json to_json(const Evaluation& evaluation);

}  // namespace planish
