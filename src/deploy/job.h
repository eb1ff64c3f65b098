#pragma once

#include "deploy/input_shapes.h"
#include "deploy/settings.h"
#include "device/device.h"
#include "rewrite/equivalence.h"
#include "targets/target.h"

namespace planish {

/// What to build, as far as planning needs to know.
struct JobOptions {
  Path model;
  /// Empty: the plan's, or else the default target.
  std::string target;
  /// As for open_device. The job builds for its processor, unless the settings name one; without a device,
  /// for any.
  std::string device;
  /// A plan to follow.
  Path plan;
  /// Each takes the place of the plan's own.
  Settings settings;
  std::vector<std::string> skip;
  /// The job will search, so a plan's float verdict, which was for other samples or another budget, binds
  /// nothing.
  bool searches = false;
  /// The job builds engines. Without a device it looks for the compiler here, and a search can do without.
  bool compiles = false;
};

/// The reason that every layer has in the plan of a float verdict.
inline constexpr std::string_view float_verdict_reason =
    "no INT8 build was both faster and within the budget";

/// ONNX Runtime on this machine, set to compute as such a target would.
inline const Runtime& simulator(const Arithmetic& arithmetic) {
  return arithmetic.activation_type == DType::float8e4m3fn ? literal_onnxruntime() : exact_onnxruntime();
}

/// One model on its way through the phases, with the plan that records them.
class Job {
 public:
  /// Loads and normalizes the model. Refuses a plan that was made for another model or target.
  /// `device` stands for that of the options, if it is open already.
  Job(const JobOptions& options, Progress& progress, std::shared_ptr<Device> device = nullptr);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() = default;

  /// Runs the phases that have not run yet, up to and with `last`.
  void advance_to(Phase last);

  /// Tells the user, and records it in the plan.
  void note(const std::string& text);

  /// Layers that were quantized before for one family of processors hold the whole model to it.
  /// Throws if the options name another.
  void adopt_recorded_processor();

  /// Frees the device for others, and goes on with this machine.
  void leave_device() { device_ = open_device("", progress_); }

  /// Each also changes the plan's settings.
  void set_samples(std::optional<size_t> samples);
  void set_recovery(const Recovery& recovery);

  /// Throws the first reason why the target cannot run the model.
  void require_support(const Model& model) const;

  /// Throws if the model as it stands computes something else than the file did.
  Comparison verify(const std::optional<Feed>& sample = std::nullopt);

  const Model& original() const { return original_; }
  /// What builds are compared with: the original, unless verify() found that it does not run here.
  const Model& baseline() const { return original_runs_ ? original_ : model_; }
  const Model& model() const { return model_; }
  const Target& target() const { return target_; }
  Device& device() const { return *device_; }
  /// The target's, on the device.
  const Runtime& runtime() const { return device_->runtime(target_.runtime); }
  /// False for a job that has no device with the target's compiler, or that writes a file without running it.
  bool has_runtime() const { return has_runtime_; }
  /// "INT8" or "FP8"
  std::string_view codes() const { return settings_.fp8 ? "FP8" : "INT8"; }
  const BuildSettings& settings() const { return settings_; }
  const ShapeRanges& shapes() const { return shapes_; }
  const Plan& plan() const { return plan_; }
  /// Every file that was read.
  std::vector<Path> inputs() const;

  // After the quantize phase:
  const Placement& placement() const { return *placement_; }
  /// The kernels of a rescaled copy of the model.
  std::vector<Kernel> kernels_of(const Model& model) const;
  /// The precisions that the user set, in the plan or by skipping.
  const Requests& requests() const { return requests_; }

 private:
  void place();
  std::string find_compiler();

  JobOptions options_;
  Progress& progress_;
  std::shared_ptr<Device> device_;
  std::optional<Plan> given_;
  BuildSettings settings_;
  Target target_;
  Model original_;
  Model model_;
  bool original_runs_ = true;
  bool has_runtime_ = true;
  ShapeRanges shapes_;
  Plan plan_;
  std::optional<Engine> engine_;
  std::optional<Phase> done_;
  Requests requests_;
  std::optional<Placement> placement_;
};

}  // namespace planish
