#pragma once

#include "base/signature.h"
#include "runtime/measures.h"

// For runtimes that compile a model into an engine for one device, and time it with a tool of their own.

namespace planish {

/// What the builder may compute in.
struct Precisions {
  bool fp16 = false;
  bool int8 = false;
  /// Just what the graph's own types say.
  bool by_types = false;
  std::vector<std::string> fp32_layers;
};

struct CompileOptions {
  Precisions precisions;
  /// Of the inputs that have free sizes.
  ShapeRanges shapes;
};

struct Compiled {
  /// The engine's file.
  Tensor bytes;
  /// What built it, but for the words that name files.
  std::vector<std::string> command;
  double seconds = 0;
};

enum class Clock {
  compute,  ///< The accelerator's own work.
  model,    ///< That, and the copies of inputs and outputs.
  wall,     ///< From the end of one such run to the end of the next.
};

struct MeasureOptions {
  /// Of the inputs that have free sizes.
  InputShapes shapes;
  Clock clock = Clock::compute;
  /// Both are least amounts.
  double seconds = 1;
  size_t runs = 15;
  size_t warmup_runs = 3;
  /// Also times each layer, in runs of their own.
  bool layers = false;
  /// As for a session.
  int threads = 0;
};

/// What an accelerator, or XNNPACK, took of a model.
struct Delegation {
  std::string delegate;
  /// "full", "partial" or "none"; empty if it is not known.
  std::string share;
  /// The stretches of the model that it runs; 0 if that is not known.
  size_t partitions = 0;
};

struct Measurement {
  Latency latency;
  std::vector<Layer> layers;
  InputShapes shapes;
  double load_ms = 0;
  /// The engine and its scratch memory; 0 where the tool does not say.
  size_t gpu_memory_bytes = 0;
  /// As for Compiled.
  std::vector<std::string> command;
  std::vector<std::string> warnings;
  /// Both are 0 where the tool does not say.
  double first_run_ms = 0;
  size_t peak_memory_bytes = 0;
  Delegation delegation;
};

/// docs/devices.md describes each member.
struct TrtexecSettings {
  std::string path;
  std::vector<std::string> arguments;
  std::vector<std::string> plugins;
  std::string python;
  std::string timing_caches;
  int optimization_level = 3;
  bool cuda_graph = true;
  double timeout = 7200;
};

}  // namespace planish
