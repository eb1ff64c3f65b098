#pragma once

#include <string>

#include "base/progress.h"

namespace planish {

/// "ada@desk (process 412)", for this process.
std::string this_holder();

/// The one lock of this machine, which all users share: $PLANISH_LOCK, or else /tmp/planish-device.lock.
/// It ends with the process, however that ends.
class MachineLock {
 public:
  /// Waits for it, and tells `progress` who holds it. What is `attached` to the machine has a lock of its
  /// own.
  MachineLock(const std::string& holder, Progress& progress, const std::string& attached = "");
  MachineLock(const MachineLock&) = delete;
  MachineLock& operator=(const MachineLock&) = delete;
  ~MachineLock();

 private:
  int descriptor_;
};

}  // namespace planish
