#include "device/device.h"

#include "device/protocol/lock.h"

namespace planish {
namespace {

class ThisProcess final : public Device {
 public:
  explicit ThisProcess(Progress& progress) : Device(find_device("local")), progress_(progress) {}

  const Machine& machine() const override { return machine_; }

  const Runtime& runtime(const std::string& name) override {
    auto& runtime = runtimes_[name];
    if (!runtime) runtime = open_runtime(name, {});
    return *runtime;
  }

  std::vector<Latency> time(std::span<Session* const> sessions, const Feed& feed,
                            const TimingOptions& options) override {
    const MachineLock meanwhile(this_holder(), progress_);
    return time_sessions(sessions, feed, options, progress_);
  }

 private:
  Progress& progress_;
  Machine machine_ = this_machine();
  std::map<std::string, std::unique_ptr<Runtime>> runtimes_;
};

}  // namespace

std::unique_ptr<Device> open_device(const std::string& device, Progress& progress) {
  return device.empty() ? std::make_unique<ThisProcess>(progress) : open_agent(find_device(device), progress);
}

}  // namespace planish
