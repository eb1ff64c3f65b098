#pragma once

#include "deploy/job.h"
#include "hub/experiments.h"

namespace planish {

struct BenchmarkOptions {
  /// Without a target, it is TensorRT if the device has that.
  JobOptions job;
  /// Where the result is recorded. Empty names are the model's.
  ExperimentOptions names;
  /// What open_experiment returned, if it has been called, and perhaps a path for the "engine".
  std::string opened;
  double seconds = 3;
  double time_limit = 7200;
  bool sends_weights = true;
  /// Otherwise a queued job is left to itself once it is on the hub.
  bool waits = true;
};

/// Builds and times a model, records the result, and puts the engine into PROJECT/BASELINE/EXPERIMENT. On a
/// queued board, an interrupt cancels the job during the upload, and after that only stops the waiting.
Json benchmark(const BenchmarkOptions& options, Progress& progress);

/// Waits for a queued job, and brings its engine to `output`, or else to where its benchmark would have.
Json attach(const std::string& job, Path output, Progress& progress);

std::string best_target(const std::string& device, Progress& progress);

}  // namespace planish
