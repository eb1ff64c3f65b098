#pragma once

#include "data/dataset.h"
#include "deploy/job.h"

namespace planish {

/// The samples that the job's settings draw for calibration. By default that is 128, or more where that is
/// too few feeds to fit on some and check on others.
std::unique_ptr<Dataset> open_calibration_data(const Job& job, DataOptions options);

/// The user's samples in three parts, each spread across the classes.
struct SampleParts {
  std::shared_ptr<const Dataset> calibration;
  /// These steer the search.
  std::shared_ptr<const Dataset> search;
  /// These choose nothing, unless the build that the search chose fails on them.
  std::shared_ptr<const Dataset> held_out;
  /// False if there are so few samples that all three parts are all of them.
  bool disjoint = true;
};

/// Calibration takes the number that the job's settings give, but at most half, and the settings then say so.
SampleParts split_samples(Job& job, DataOptions options);

}  // namespace planish
