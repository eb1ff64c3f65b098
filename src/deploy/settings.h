#pragma once

#include "recovery/recovery.h"
#include "runtime/processor.h"
#include "targets/target.h"

namespace planish {

/// The settings of a plan, read. With the same model and samples they give the same result.
struct BuildSettings {
  Processor processor = Processor::any;
  std::string target_version;
  bool fp8 = false;
  /// Whether what is not quantized runs in FP16. Empty until the target is known.
  std::optional<bool> half;
  /// As parse_shapes reads it.
  std::string shape;
  PortOptions ports;
  Dynamic dynamic = Dynamic::linear;
  Scheme scheme;
  Recovery recovery = parse_recovery("auto");
  /// How many samples calibration draws, and by which seed. Empty leaves the number to Planish.
  std::optional<size_t> samples;
  uint64_t seed = 0;
};

/// Throws a UsageError for an unknown key or value.
BuildSettings parse_settings(const Settings& settings);

/// Makes the settings ones that the target can run, and its kernels ones that they allow. Throws a UsageError
/// if `given` asks for others.
void fit_to_target(BuildSettings& settings, const Settings& given, Target& target);

/// Every setting, the defaults too, so that a plan does not change when those do.
Settings to_settings(const BuildSettings& settings);

}  // namespace planish
