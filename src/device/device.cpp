#include "device/device.h"

#include <nlohmann/json.hpp>

#include "device/protocol/lock.h"

namespace planish {
namespace {

class ThisProcess final : public Device {
 public:
  ThisProcess(bool is_exclusive, Progress& progress)
      : Device(find_device("local")), is_exclusive_(is_exclusive), progress_(progress) {}

  const Machine& machine() const override { return machine_; }

  const Runtime& runtime(const std::string& name) override {
    if (is_exclusive_ && !lock_) lock_.emplace(this_holder(), progress_);
    auto& runtime = runtimes_[name];
    if (!runtime) runtime = open_runtime(name, {});
    return *runtime;
  }

  std::vector<Latency> time(std::span<Session* const> sessions, const Feed& feed,
                            const TimingOptions& options) override {
    std::optional<MachineLock> meanwhile;
    if (!lock_) meanwhile.emplace(this_holder(), progress_);
    return time_sessions(sessions, feed, options, progress_);
  }

 private:
  bool is_exclusive_;
  Progress& progress_;
  Machine machine_ = this_machine();
  std::optional<MachineLock> lock_;
  std::map<std::string, std::unique_ptr<Runtime>> runtimes_;
};

}  // namespace

std::unique_ptr<Device> open_device(const std::string& device, Progress& progress) {
  const DeviceSettings settings = find_device(device.empty() ? "local" : device);
  if (describe(settings) != describe(find_device("local"))) return open_agent(settings, progress);
  return std::make_unique<ThisProcess>(!device.empty(), progress);
}

}  // namespace planish
