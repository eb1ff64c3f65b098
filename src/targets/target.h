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

/// The inputs and outputs of a converted file, where they differ from the model's.
struct PortOptions {
  /// int8 or uint8 for those that are quantized.
  DType type = DType::float32;
  /// For those with four axes.
  bool channels_last = false;
};

/// Of a target whose runtime loads files of its own format, which Planish writes.
struct Converter {
  std::string extension;
  /// Of a float or Q/DQ model whose inputs have fixed sizes. Throws, naming the node, if one has no form
  /// there.
  std::function<Tensor(const Model&, const PortOptions&)> convert;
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
  std::optional<Converter> converter;
};

inline constexpr std::string_view default_target = "onnxruntime";

/// An empty version is the target's default. Throws a UsageError that lists the targets.
Target make_target(std::string_view name, Processor processor, std::string_view version = "",
                   bool fp8 = false);

}  // namespace planish
