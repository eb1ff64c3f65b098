#pragma once

#include <set>

#include "base/progress.h"
#include "data/dataset.h"
#include "quant/parameters.h"

namespace planish {

enum class Method {
  equalize,  ///< Cross-layer and per-channel equalization.
  smooth,    ///< SmoothQuant.
  clip,      ///< Ranges chosen by their effect on the layer's output.
  round,     ///< Error-compensating weight rounding.
  bias,      ///< Bias correction.
};

struct Recovery {
  std::set<Method> methods;
  /// Each is kept only if it helps the model's outputs on samples that it was not fitted on.
  bool automatic = false;
  bool operator==(const Recovery&) const = default;
};

/// "auto", "none", or names of methods with commas between them. Throws a UsageError.
Recovery parse_recovery(std::string_view text);
std::string to_string(const Recovery& recovery);

/// A float model with all that it takes to quantize it.
struct Recipe {
  std::shared_ptr<const Model> model;
  Placement placement;
  Parameters parameters;
  /// The methods that were kept.
  Recovery recovery;
  /// The signal-to-noise ratio after each weighted layer, in dB, where layers were fitted.
  std::map<std::string, double> layer_snr_db;
  /// Calibration found all its statistics in the cache.
  bool cached = false;
  /// What the output channels of layers were divided by, by kernel id.
  std::map<std::string, std::vector<float>> output_scales;
};

/// What stays the same for every build of one model.
struct Workshop {
  const Runtime& runtime;
  const Model& model;
  /// Finds the target's kernels in `model`, or in a rescaled copy of it.
  std::function<std::vector<Kernel>(const Model&)> find_kernels;
  const Dataset& data;
  Scheme scheme;
  Arithmetic arithmetic;
  std::optional<Path> cache;
  /// How far a model's outputs are from those of `model` on some feeds of `data`.
  std::function<double(const Model&, const std::vector<size_t>&)> loss;
  /// Nodes whose inputs and results are not equalized or smoothed.
  std::set<std::string> unscaled;
  /// Gathers the statistics, in the place of `runtime`.
  const Runtime* calibrator = nullptr;
};

/// Calibrates the model in the precisions that `requests` lead to, and wins back what accuracy it can.
Recipe make_recipe(const Workshop& workshop, const Requests& requests, const Recovery& recovery,
                   Progress& progress);

}  // namespace planish
