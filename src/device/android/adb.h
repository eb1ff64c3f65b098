#pragma once

#include "base/progress.h"
#include "device/settings.h"
#include "runtime/machine.h"

namespace planish {

/// One phone, through the adb program.
class Adb {
 public:
  /// Throws, with the remedy, unless the address names a phone that is ready. Without a serial it names the
  /// only one.
  Adb(const DeviceSettings& settings, const Progress& progress);

  const std::string& serial() const { return serial_; }
  Machine describe() const;

  /// What the command printed to both its streams, whatever its status. It may take `seconds` and the
  /// device's timeout.
  std::string shell(const std::vector<std::string>& words, double seconds = 0) const;
  /// The same after a cancellation too, and without errors.
  void clean_up(const std::string& script) const noexcept;
  void push(const Path& file, const std::string& destination) const;

 private:
  std::string call(std::vector<std::string> words, double seconds, bool cancels = true) const;
  std::string choose_phone(const std::string& wanted) const;

  std::string program_;
  double timeout_;
  const Progress& progress_;
  std::string serial_;
};

}  // namespace planish
