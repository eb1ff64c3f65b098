#pragma once

#include "runtime/litert/kernels.h"

// LiteRT's benchmark_model, which times a file on a phone.

namespace planish::litert {

/// docs/devices.md describes each member.
struct BenchmarkSettings {
  std::string adb;
  std::string program;
  std::string delegate;
  std::vector<std::string> arguments;
};

/// All but --graph. Throws a UsageError for an unknown delegate.
std::vector<std::string> benchmark_flags(const BenchmarkSettings& settings, const MeasureOptions& options);

struct BenchmarkLog {
  Measurement measurement;
  /// In microseconds, as printed.
  double warmup_us = 0;
  double least_us = 0;
  double most_us = 0;
  double deviation_us = 0;
  double init_memory_mb = 0;
};

/// `file` names the layers, and may be empty. Throws the log's own error if it holds no timings.
BenchmarkLog read_benchmark_log(std::string_view text, const File& file);

}  // namespace planish::litert
