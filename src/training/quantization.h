#pragma once

#include "deploy/settings.h"
#include "training/trainable.h"

namespace planish {

/// How a trainable model is to be quantized. Nodes are given by name.
struct TrainingOptions {
  std::string target;
  Settings settings;
  int activation_bits = 8;
  int weight_bits = 8;
  /// Nodes whose inputs stay floats, whose weights do, and which are not equalized or smoothed.
  std::set<std::string> float_inputs;
  std::set<std::string> float_weights;
  std::set<std::string> unscaled;
  /// What an earlier placement decided, which holds whatever the weights have become: whether a layer is
  /// INT8.
  std::map<std::string, bool> precisions;
};

/// A place in the trainable model where an activation is rounded.
struct ActivationSite {
  std::string tensor;
  /// The tensor whose encoding it has.
  std::string source;
  /// The nodes that read it rounded, with their operands. Empty if it only exists rounded.
  std::vector<std::pair<std::string, size_t>> readers;
  /// The runtime has a quick form for this very range.
  bool fixed = false;
};

struct WeightSite {
  std::string layer;
  /// The BatchNorm that is folded into the weights before they are rounded, or empty.
  std::string norm;
};

/// The numbers that training may change.
struct Scales {
  /// By the source of each site.
  std::map<std::string, Encoding> activations;
  /// By layer.
  std::map<std::string, WeightGrid> weights;
};

/// The quantizers of a trainable model: where they stand, which numbers they start with, and the file they
/// make.
class TrainableQuantization {
 public:
  TrainableQuantization(Model trainable, TrainingOptions options, const Progress& progress);
  TrainableQuantization(const TrainableQuantization&) = delete;
  TrainableQuantization& operator=(const TrainableQuantization&) = delete;
  ~TrainableQuantization() = default;

  /// Lowered for the target. The sites refer to it.
  const Model& trainable() const { return trainable_; }
  const Arithmetic& arithmetic() const { return arithmetic_; }
  std::vector<ActivationSite> activation_sites() const;
  std::vector<WeightSite> weight_sites() const;
  /// For TrainingOptions::precisions.
  std::map<std::string, bool> precisions() const;
  std::vector<Decision> decisions() const { return placement_->decisions(); }

  /// From the statistics of each site's source.
  Scales choose_scales(const StatisticsTable& statistics) const;

  struct Recovered {
    Scales scales;
    Recovery methods;
    /// The constants of the trainable model that have new values.
    std::vector<std::string> changed;
  };
  /// Calibrates with the settings' accuracy recovery, which changes the trainable model and its sites.
  Recovered recover(const Dataset& data, Progress& progress);

  /// The frozen model with Q/DQ.
  Model build(const Scales& scales) const;

 private:
  void place(const Progress& progress);
  std::vector<Kernel> kernels_of(const Model& model) const;

  TrainingOptions options_;
  BuildSettings settings_;
  Target target_;
  Arithmetic arithmetic_;
  Model trainable_;
  Model frozen_;
  Requests requests_;
  std::optional<Placement> placement_;
};

}  // namespace planish
