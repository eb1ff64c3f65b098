#pragma once

#include "base/json.h"
#include "runtime/litert/benchmark.h"
#include "runtime/runtime.h"

namespace planish {

/// How to reach a device, and how to run models there. docs/devices.md describes each member.
struct DeviceSettings {
  std::string name;
  /// "ssh://[USER@]HOST[:PORT]", "slurm://[[USER@]LOGIN_HOST[:PORT]]", "hub://BOARD", "adb://[SERIAL]",
  /// "qaihub://MODEL", "aws://MODEL" or "local://".
  std::string address;
  std::string ssh_config;
  std::string partition;
  std::string gres;
  std::vector<std::string> srun_arguments;
  std::vector<std::string> launcher;
  std::string architecture;
  std::string folder;
  double cache_mb = 2000;
  double timeout = 600;
  bool calibrates = false;
  RuntimeSettings runtime;
  litert::BenchmarkSettings benchmark;
  KeyValues cloud_options;
  /// After this many seconds without a word from Planish, the agent frees the device. 0 goes by the address.
  double longest_silence = 0;

  std::string_view scheme() const { return std::string_view(address).substr(0, address.find("://")); }
  std::string_view host() const { return std::string_view(address).substr(scheme().size() + 3); }
  bool is_in_cloud() const { return scheme() == "qaihub" || scheme() == "aws"; }
  /// Whether the paths in `runtime` are this machine's.
  bool runs_here() const { return scheme() == "local" || scheme() == "adb"; }
};

/// The members that differ from their defaults.
Json describe(const DeviceSettings& settings);

/// `device` is the name of a saved device, "local" or nothing, an address, or a JSON object of settings. If
/// that has a name and no address, it changes the settings of the device of that name.
DeviceSettings find_device(const std::string& device);

/// Saves under $PLANISH_HOME. Throws if the name is taken.
void save_device(DeviceSettings settings);
void forget_device(const std::string& name);
std::vector<std::string> saved_devices();

}  // namespace planish
