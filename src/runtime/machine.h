#pragma once

#include <vector>

#include "base/files.h"
#include "runtime/processor.h"

namespace planish {

struct Machine {
  std::string host;
  /// The kernel and the C library, with their versions.
  std::string system;
  std::string architecture;
  std::string processor;
  Processor family = Processor::any;
  size_t processors = 0;
  size_t memory_bytes = 0;
  std::vector<std::string> accelerators;
};

/// `root` is where proc and sys are mounted.
Machine this_machine(const Path& root = "/");

/// What a measurement depends on. Zero, or empty, where Linux does not say.
struct Conditions {
  /// The highest among the processors: as they run, and as they are allowed to.
  double clock_mhz = 0;
  double clock_limit_mhz = 0;
  std::string governor;
  std::string power_mode;
  /// The hottest sensor's.
  double temperature_c = 0;
  /// Heat, low voltage or a container's quota slowed the processors down.
  bool throttled = false;
  /// Of this whole process, since it started.
  size_t peak_memory_bytes = 0;
};

/// Gives the conditions since it was made.
class ConditionWatch {
 public:
  explicit ConditionWatch(Path root = "/");

  Conditions conditions() const;

 private:
  double throttle_events() const;
  bool is_throttling() const;

  Path root_;
  double events_before_;
  bool throttled_before_;
};

}  // namespace planish
