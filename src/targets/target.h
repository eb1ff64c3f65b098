#pragma once

#include "data/dataset.h"
#include "hardware/description.h"
#include "quant/kernel.h"

namespace planish {

/// A build in the form that the target's compiler wants.
struct Deliverable {
  Model model;
  /// The command that compiles it, but for the option that names the file, and then that option.
  std::vector<std::string> command;
  std::string file_option;
  std::string note;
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
  /// Its name for open_runtime; empty if Planish only writes files for the target.
  std::string runtime;
  /// Empty if a build is in that form already. `in_float` is the build before Q/DQ, and runs on `data`.
  std::function<Deliverable(Model build, const Model& in_float, const Dataset& data, Progress&)> finish;
};

inline constexpr std::string_view default_target = "onnxruntime";

/// An empty version is the target's default. Throws a UsageError that lists the targets.
Target make_target(std::string_view name, Processor processor, std::string_view version = "");

}  // namespace planish
