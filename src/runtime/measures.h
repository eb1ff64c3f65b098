#pragma once

#include "runtime/machine.h"

namespace planish {

struct Latency {
  double mean_ms = 0;
  double median_ms = 0;
  /// Both are 0 where a tool does not say.
  double p90_ms = 0;
  double p99_ms = 0;
  /// Runs a second, one after another.
  double throughput_qps = 0;
  size_t runs = 0;
  /// The range of the middle half of the runs, as a share of the median.
  double spread = 0;
  Conditions conditions;
  /// `median_ms` repeats the mean.
  bool is_mean_only = false;
};

/// A kernel of the graph that the runtime really executes.
struct Layer {
  std::string name;
  std::string op;
  /// Whether it computes on, or moves, 8-bit integers. Conversions to and from float are not integer layers.
  bool integer = false;
  /// Time in one run of the model. That of an If or a Loop leaves out the kernels of its body.
  double mean_ms = 0;
  /// False where an accelerator ran it.
  bool on_cpu = true;
  /// The nodes that it was made from, where the runtime tells.
  std::vector<std::string> nodes;
  /// It only changes a tensor's type or layout.
  bool converts = false;
  /// The runtime does not tell its precision.
  bool is_opaque = false;
};

}  // namespace planish
