#include "runtime/machine.h"

#include <gmock/gmock.h>

#include "runtime/timing.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// The files that a board's kernel would show.
class Board : public testing::Test {
 protected:
  void set(const std::string& file, std::string_view text) const { write_file(root() / file, text); }
  const Path& root() const { return folder_.path(); }

 private:
  TemporaryFolder folder_;
};

TEST_F(Board, AcceleratorsAreNamed) {
  set("proc/driver/nvidia/gpus/0000:01:00.0/information", "Model: \t\t NVIDIA L4\nIRQ: 10\n");
  set("sys/class/drm/renderD128/device/uevent", "DRIVER=nvidia\n");
  set("sys/class/accel/accel0/device/uevent", "DRIVER=intel_vpu\n");
  set("etc/nv_tegra_release", "# R35 (release), REVISION: 4.1, GCID: 1\n");
  EXPECT_THAT(this_machine(root()).accelerators,
              ElementsAre("NVIDIA L4", "intel_vpu", "Jetson GPU, L4T R35 (release), REVISION: 4.1"));
}

TEST_F(Board, ConditionsAreRead) {
  set("sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq", "729600\n");
  set("sys/devices/system/cpu/cpufreq/policy4/scaling_cur_freq", "1510400\n");
  set("sys/devices/system/cpu/cpufreq/policy4/scaling_governor", "schedutil\n");
  set("sys/class/thermal/thermal_zone0/temp", "48500\n");
  set("var/lib/nvpmodel/status", "pmode:0002 fmode:quiet\n");
  const Conditions found = ConditionWatch(root()).conditions();
  EXPECT_DOUBLE_EQ(found.clock_mhz, 1510.4);
  EXPECT_EQ(found.governor, "schedutil");
  EXPECT_EQ(found.temperature_c, 48.5);
  EXPECT_EQ(found.power_mode, "nvpmodel 2");
  EXPECT_FALSE(found.throttled);
}

TEST_F(Board, OnlyThrottlingDuringTheWatchCounts) {
  for (const auto& [file, before, after] : std::vector<std::array<std::string, 3>>{
           {"sys/devices/system/cpu/cpu1/thermal_throttle/core_throttle_count", "7", "8"},
           {"sys/fs/cgroup/cpu.stat", "nr_periods 1\nnr_throttled 3", "nr_periods 9\nnr_throttled 4"},
           {"sys/devices/platform/soc/soc:firmware/get_throttled", "50000", "50005"},
           {"sys/class/thermal/cooling_device0/cur_state", "0", "2"}}) {
    set("sys/class/thermal/cooling_device0/type", "cpufreq-cpu0");
    set(file, before);
    const ConditionWatch watch(root());
    EXPECT_FALSE(watch.conditions().throttled) << file;
    set(file, after);
    EXPECT_THAT(doubts({.conditions = watch.conditions()}), ElementsAre(HasSubstr("throttled"))) << file;
    set(file, before);
  }
}

TEST(Doubts, AWideSpreadIsNoise) {
  EXPECT_THAT(doubts({.spread = 0.05}), ElementsAre());
  EXPECT_THAT(doubts({.spread = 0.3}), ElementsAre(HasSubstr("spans 30%")));
}

}  // namespace
}  // namespace planish
