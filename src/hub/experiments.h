#pragma once

#include "tracking/tracker.h"

namespace planish {

struct ExperimentOptions {
  std::string project;
  std::string baseline;
  /// Empty for the baseline itself.
  std::string experiment;
  std::string duplicate_from;
  std::string description;
};

/// A baseline is a run, and its experiments are runs below it. Without an experiment this makes a new
/// baseline, under another name if that one is taken; with one, it finds or makes that. Returns "run",
/// "baseline" (its name), "baseline_run", "folder" and "url". The tag planish.source has the run of
/// `duplicate_from`.
Json open_experiment(Tracker& tracker, const ExperimentOptions& options, Progress& progress);

}  // namespace planish
