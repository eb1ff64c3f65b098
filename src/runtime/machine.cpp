#include "runtime/machine.h"

#include <fmt/format.h>
#include <gnu/libc-version.h>
#include <sys/auxv.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>

#include "base/parallel.h"

namespace planish {
namespace {

std::vector<Path> entries(const Path& folder, std::string_view start = "") {
  std::vector<Path> found;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    if (entry.path().filename().string().starts_with(start)) found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

// The rest of the first line that starts with `key`; empty if there is none.
std::string field(const Path& file, std::string_view key = "") {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    const size_t start = line.find_first_not_of(": \t", key.size());
    // The device tree ends its texts with a zero.
    if (line.starts_with(key) && start != std::string::npos)
      return line.substr(start, line.find('\0') - start);
  }
  return "";
}

double number(const Path& file, std::string_view key = "") {
  return std::strtod(field(file, key).c_str(), nullptr);
}

std::string processor_name(const Path& root) {
#ifdef __aarch64__
  // Arm's cpuinfo names no maker, and under an emulator it describes the host.
  const std::string board = field(root / "proc/device-tree/model");
  const bool has_dot_product = (::getauxval(AT_HWCAP) & (1U << 20)) != 0;
  const bool has_matrix_product = (::getauxval(AT_HWCAP2) & (1U << 13)) != 0;
  return fmt::format("{}{}{}", board.empty() ? "Arm" : board, has_dot_product ? ", dotprod" : "",
                     has_matrix_product ? ", i8mm" : "");
#else
  return field(root / "proc/cpuinfo", "model name");
#endif
}

std::vector<std::string> accelerators(const Path& root) {
  std::vector<std::string> names;
  for (const Path& card : entries(root / "proc/driver/nvidia/gpus"))
    names.push_back(field(card / "information", "Model"));
  for (const auto& [folder, start] : {std::pair{"sys/class/drm", "renderD"}, {"sys/class/accel", "accel"}}) {
    for (const Path& node : entries(root / folder, start)) {
      const std::string driver = field(node / "device/uevent", "DRIVER=");
      if (driver != "nvidia") names.push_back(driver);
    }
  }
  if (const std::string release = field(root / "etc/nv_tegra_release", "# "); !release.empty())
    names.push_back("Jetson GPU, L4T " + release.substr(0, release.find(", GCID")));
  if (!entries(root / "dev", "fastrpc-cdsp").empty()) names.emplace_back("Qualcomm Hexagon");
  std::erase(names, "");
  return names;
}

}  // namespace

Machine this_machine(const Path& root) {
  utsname system{};
  ::uname(&system);
  return {.host = system.nodename,
          .system = fmt::format("{} {}, glibc {}", system.sysname, system.release, ::gnu_get_libc_version()),
          .architecture = system.machine,
          .processor = processor_name(root),
          .family = this_processor(),
          .processors = worker_count(),
          .memory_bytes = static_cast<size_t>(number(root / "proc/meminfo", "MemTotal")) * 1024,
          .accelerators = accelerators(root)};
}

ConditionWatch::ConditionWatch(Path root)
    : root_(std::move(root)), events_before_(throttle_events()), throttled_before_(is_throttling()) {}

double ConditionWatch::throttle_events() const {
  double events = number(root_ / "sys/fs/cgroup/cpu.stat", "nr_throttled");
  for (const Path& processor : entries(root_ / "sys/devices/system/cpu", "cpu"))
    events += number(processor / "thermal_throttle/core_throttle_count");
  return events;
}

bool ConditionWatch::is_throttling() const {
  // A Raspberry Pi's last hexadecimal digit is about now, and the others about the past.
  const std::string flags = field(root_ / "sys/devices/platform/soc/soc:firmware/get_throttled");
  return (!flags.empty() && flags.back() != '0') ||
         std::ranges::any_of(entries(root_ / "sys/class/thermal", "cooling_device"), [](const Path& cooler) {
           const std::string type = field(cooler / "type");
           return (type == "Processor" || type.find("freq") != std::string::npos) &&
                  number(cooler / "cur_state") > 0;
         });
}

Conditions ConditionWatch::conditions() const {
  Conditions now;
  for (const Path& policy : entries(root_ / "sys/devices/system/cpu/cpufreq", "policy")) {
    now.clock_mhz = std::max(now.clock_mhz, number(policy / "scaling_cur_freq") / 1000);
    now.clock_limit_mhz = std::max(now.clock_limit_mhz, number(policy / "scaling_max_freq") / 1000);
    now.governor = field(policy / "scaling_governor");
  }
  for (const Path& zone : entries(root_ / "sys/class/thermal", "thermal_zone")) {
    // A Jetson's power chip always reads 100 or 50 degrees.
    if (field(zone / "type") != "PMIC-Die")
      now.temperature_c = std::max(now.temperature_c, number(zone / "temp") / 1000);
  }
  const Path jetson = root_ / "var/lib/nvpmodel/status";
  now.power_mode = field(jetson, "pmode").empty() ? field(root_ / "sys/firmware/acpi/platform_profile")
                                                  : fmt::format("nvpmodel {}", number(jetson, "pmode"));
  now.throttled = throttled_before_ || is_throttling() || throttle_events() > events_before_;
  now.peak_memory_bytes = static_cast<size_t>(number(root_ / "proc/self/status", "VmHWM")) * 1024;
  return now;
}

}  // namespace planish
