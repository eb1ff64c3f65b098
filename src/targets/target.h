#pragma once

#include "hardware/description.h"
#include "quant/kernel.h"

namespace planish {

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
};

inline constexpr std::string_view default_target = "onnxruntime";

/// Throws a UsageError that lists the targets.
Target make_target(std::string_view name, Processor processor);

}  // namespace planish
