#pragma once

#include "base/json.h"
#include "data/dataset.h"
#include "deploy/job.h"
#include "metrics/metric.h"

// What the command line and the Python package do. Each returns the object that `--json` prints, writes its
// output atomically or not at all, and never replaces one of its inputs.

namespace planish {

/// "supported" is false if any finding is an error.
Json check(const JobOptions& options, Progress& progress);

Json write_plan(const JobOptions& options, const Path& output, Progress& progress);

/// Simplifies and fuses, and fails if the result computes something else.
Json transform(const JobOptions& options, const Path& output, Progress& progress);

/// Makes the artifact that the target's runtime loads, from a float or a quantized model.
Json compile(const JobOptions& options, const Path& output, Progress& progress);

struct QuantizeOptions {
  JobOptions job;
  /// Its limit and seed come from the job's settings.
  DataOptions calibration;
  bool cache = true;
};

Json quantize(const QuantizeOptions& options, const Path& output, Progress& progress);

struct DeployOptions {
  QuantizeOptions quantize;
  /// Samples to report on, which choose nothing. Without them, the report is on the held-out calibration
  /// data.
  Path evaluation;
  /// For timing; 0 is all processors.
  int threads = 0;
  MetricOptions metric;
  /// In the metric's points.
  double max_drop = 1;
  /// In seconds. The search then ends, and the best build so far is measured and delivered.
  std::optional<double> time_limit;
  /// How the user asked for this, for the report.
  std::string command;
};

/// Searches for the fastest build within the budget, which may be the float one. Writes model.onnx,
/// plan.json, report.json and report.html into a folder.
Json deploy(const DeployOptions& options, const Path& folder, Progress& progress);

struct RunOptions {
  Path artifact;
  std::string device;
  /// 0 is all processors.
  int threads = 0;
};

struct ProfileOptions {
  RunOptions run;
  /// "layerwise" also times each layer; "model" times the runtime's calls alone; "wall" adds loading and the
  /// first run.
  std::string method = "layerwise";
  /// As parse_shapes reads it.
  std::string shape;
  double seconds = 1;
};

Json profile(const ProfileOptions& options, Progress& progress);

/// `reference` may be empty if the data has labels.
Json eval(const RunOptions& options, const DataOptions& data, const Path& reference,
          const MetricOptions& metric, Progress& progress);

/// Writes the outputs stacked into a .npz or .npy file, or else into a folder with one .npz file for each
/// feed.
Json invoke(const RunOptions& options, const DataOptions& data, const Path& output, Progress& progress);

}  // namespace planish
