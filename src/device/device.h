#pragma once

#include "device/settings.h"
#include "runtime/timing.h"

namespace planish {

/// A machine that runs models, for the length of one job. Its sessions must not outlive it.
class Device {
 public:
  explicit Device(DeviceSettings settings) : settings_(std::move(settings)) {}
  virtual ~Device() = default;

  const DeviceSettings& settings() const { return settings_; }
  virtual const Machine& machine() const = 0;

  /// Waits for the machine's lock, which the job then keeps.
  virtual const Runtime& runtime(const std::string& name) = 0;

  /// As time_sessions, on the device's own clock. The sessions are from one of its runtimes.
  virtual std::vector<Latency> time(std::span<Session* const> sessions, const Feed& feed,
                                    const TimingOptions& options) = 0;

 private:
  DeviceSettings settings_;
};

/// `device` is as for find_device. Empty is this very process, which only locks the machine while it times.
std::unique_ptr<Device> open_device(const std::string& device, Progress& progress);

/// The runtime gets a process of its own, even on this machine.
std::unique_ptr<Device> open_agent(DeviceSettings settings, Progress& progress);

}  // namespace planish
