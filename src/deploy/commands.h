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

struct QuantizeOptions {
  JobOptions job;
  /// Its limit and seed come from the job's settings.
  DataOptions calibration;
  bool cache = true;
};

Json quantize(const QuantizeOptions& options, const Path& output, Progress& progress);

/// Makes the artifact that the target's runtime loads, from a float or a quantized model. Samples are
/// optional, and show what would overflow FP16.
Json compile(const QuantizeOptions& options, const Path& output, Progress& progress);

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
  /// Of engines, with the baseline.
  int max_builds = 6;
  /// Where the run is recorded; by default, under the model's name.
  std::string project;
};

/// Searches for the fastest build within the budget, which may be the float one. Writes model.onnx,
/// plan.json, report.json and report.html into a folder.
Json deploy(const DeployOptions& options, const Path& folder, Progress& progress);

struct RunOptions {
  Path artifact;
  /// As for open_device.
  std::string device;
  /// 0 is all processors.
  int threads = 0;
};

struct ProfileOptions {
  RunOptions run;
  /// "layerwise" also times each layer; "model" asks the runtime for its own time; "wall" times its calls.
  std::string method = "layerwise";
  /// As parse_shapes reads it.
  std::string shape;
  double seconds = 1;
  /// In the place of `seconds`.
  std::optional<int64_t> runs;
  int64_t burn_ins = 3;
  /// How often the model is loaded and run once, for the times of those two.
  int64_t cold_starts = 1;
  /// Where to write the result, and the layers as a Chrome trace, if anywhere.
  Path output;
  Path trace;
};

Json profile(const ProfileOptions& options, Progress& progress);
/// The same on the device that `connect` gives, once the options are known to be right.
Json profile_on(const std::function<Device&()>& connect, const ProfileOptions& options, Progress& progress);

/// `reference` may be empty if the data has labels.
Json eval(const RunOptions& options, const DataOptions& data, const Path& reference,
          const MetricOptions& metric, Progress& progress);

/// Writes the outputs stacked into a .npz or .npy file, or else into a folder with one .npz file for each
/// feed.
Json invoke(const RunOptions& options, const DataOptions& data, const Path& output, Progress& progress);

Json add_device(const DeviceSettings& settings);
Json list_devices();
Json remove_device(const std::string& name);

/// Runs small models of the `asked` target, or else of the device's usual one, and compares them with their
/// simulation. "supported" is false if one is wrong.
Json test_device(const std::string& name, const std::string& asked, Progress& progress);

}  // namespace planish
