#pragma once

#include <set>

#include "data/dataset.h"
#include "hardware/description.h"
#include "quant/kernel.h"

namespace planish {

/// A build in the form that the target's compiler wants.
struct Deliverable {
  Model model;
  Precisions precisions;
  std::string note;
};

/// Of a target whose runtime loads engines, which are built on the device.
struct Compiler {
  /// The names of the tensors that come near FP16's limit on some sample.
  std::function<std::set<std::string>(const Model&, const Dataset&, Progress&)> large_tensors;
  /// With `half`, all that is not quantized or large is to run in FP16.
  std::function<Deliverable(Model build, const std::set<std::string>& large, bool half)> finish;
  /// What a user would type to build and time the file.
  std::function<std::vector<std::string>(const Path& model, const CompileOptions&)> command;
};

/// A description plus patterns: all that the pipeline knows of a runtime.
struct Target {
  Description description;
  Patterns convert;
  Patterns fuse;
  Patterns lower;
  std::vector<KernelRule> kernels;
  /// Everything in a normalized model that the target cannot run, or would run wrongly or slowly.
  std::function<std::vector<Finding>(const Model&)> check;
  /// Its name for open_runtime.
  std::string runtime;
  std::optional<Compiler> compiler;
};

inline constexpr std::string_view default_target = "onnxruntime";

/// An empty version is the target's default. Throws a UsageError that lists the targets.
Target make_target(std::string_view name, Processor processor, std::string_view version = "",
                   bool fp8 = false);

}  // namespace planish
