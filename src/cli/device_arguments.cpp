#include "cli/device_arguments.h"

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/shell.h"
#include "cli/render.h"
#include "deploy/commands.h"

namespace planish {
namespace {

struct DeviceOptions {
  DeviceSettings settings;
  std::string launcher;
  std::string target;
  std::vector<std::string> provider_options;
  std::vector<std::string> session_options;
  std::vector<std::string> cloud_options;
  bool json = false;
};

KeyValues as_options(const std::vector<std::string>& pairs) {
  KeyValues options;
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos) fail<UsageError>("the option '{}' needs a value: write KEY=VALUE", pair);
    options[pair.substr(0, equals)] = pair.substr(equals + 1);
  }
  return options;
}

Json add(DeviceOptions& o, Progress& /*progress*/) {
  o.settings.launcher = shell_words(o.launcher);
  o.settings.runtime.provider_options = as_options(o.provider_options);
  o.settings.runtime.session_options = as_options(o.session_options);
  o.settings.cloud_options = as_options(o.cloud_options);
  return add_device(o.settings);
}

void add_settings(CLI::App& command, DeviceOptions& o) {
  const auto option = [&](const char* flag, auto& value, const char* form, const char* help) {
    command.add_option(flag, value, help)->type_name(form)->allow_extra_args(false);
  };
  DeviceSettings& s = o.settings;
  command
      .add_option("ADDRESS", s.address,
                  "ssh://USER@HOST:PORT, slurm://, slurm://USER@LOGIN_HOST, hub://BOARD, adb://SERIAL, "
                  "qaihub://MODEL, aws://MODEL or local://")
      ->required()
      ->type_name("");
  option("--ssh-config", s.ssh_config, "FILE", "In the place of ~/.ssh/config");
  option("--partition", s.partition, "NAME", "For Slurm");
  option("--gres", s.gres, "LIST", "For Slurm, as gpu:1");
  option("--srun-argument", s.srun_arguments, "WORD", "As --srun-argument=--time=60; may be repeated");
  option("--library", s.runtime.library, "PATH", "libonnxruntime.so on the device, or its Python package");
  option("--provider", s.runtime.provider, "NAME",
         "ONNX Runtime's execution provider: cuda, tensorrt, qnn...");
  option("--provider-library", s.runtime.provider_library, "PATH", "A plugin provider, on the device");
  option("--provider-option", o.provider_options, "KEY=VALUE", "May be repeated");
  option("--session-option", o.session_options, "KEY=VALUE", "May be repeated");
  TrtexecSettings& trtexec = s.runtime.trtexec;
  option("--trtexec", trtexec.path, "PATH", "On the device (from the PATH, or /usr/src/tensorrt/bin)");
  option("--trtexec-argument", trtexec.arguments, "WORD", "As --trtexec-argument=--noTF32; may be repeated");
  option("--trtexec-timeout", trtexec.timeout, "SECONDS", "The longest that one build may take (7200)");
  option("--plugin", trtexec.plugins, "PATH",
         "A library of TensorRT plugins, on the device; may be repeated");
  option("--optimization-level", trtexec.optimization_level, "N", "Of TensorRT's builder, from 0 to 5 (3)");
  command.add_flag("!--no-cuda-graph", trtexec.cuda_graph, "Time engines without CUDA graphs");
  option("--timing-caches", trtexec.timing_caches, "PATH", "The folder for TensorRT's, on the device");
  option("--python", trtexec.python, "PATH", "The one on the device that has TensorRT's bindings (python3)");
  option("--litert-library", s.runtime.litert_library, "PATH", "LiteRT's Python package on the device");
  option("--adb", s.benchmark.adb, "PATH", "On this machine (from the PATH)");
  option("--benchmark-model", s.benchmark.program, "FILE",
         "LiteRT's benchmark_model for Android, on this machine");
  option("--delegate", s.benchmark.delegate, "NAME", "For a phone: gpu, nnapi or none (XNNPACK)");
  option("--benchmark-argument", s.benchmark.arguments, "WORD",
         "As --benchmark-argument=--run_delay=0.1; may be repeated");
  option("--cloud-option", o.cloud_options, "KEY=VALUE", "May be repeated");
  command.add_flag("--calibrates", s.calibrates, "Calibration runs on the device too");
  option("--launcher", o.launcher, "COMMAND", "What starts the agent, as 'taskset -c 4-7'");
  option("--architecture", s.architecture, "NAME", "x86_64 or aarch64, if the launcher is an emulator");
  option("--folder", s.folder, "PATH", "For the agent and uploads, on the device (~/.cache/planish)");
  option("--cache-mb", s.cache_mb, "N", "How much of the uploads stays there (2000)");
  option("--timeout", s.timeout, "SECONDS", "The longest that one load or run may take (600)");
}

}  // namespace

void add_device_commands(CLI::App& app, Invocation& chosen) {
  const auto shared = std::make_shared<DeviceOptions>();
  CLI::App& device = *app.add_subcommand("device", "Add, list, test or remove the machines to measure on");
  device.require_subcommand(1);
  device.footer("Example:\n  planish device add pi ssh://ada@raspberrypi");
  const auto command = [&](const std::string& name, const std::string& summary, const std::string& example,
                           std::string (*render)(const Json&),
                           Json (*run)(DeviceOptions&, Progress&)) -> CLI::App& {
    CLI::App& own = *device.add_subcommand(name, summary);
    own.footer(fmt::format("Example:\n  planish device {}{}", name, example));
    own.add_flag("--json", shared->json, "Print one JSON object");
    if (!example.empty())
      own.add_option("NAME", shared->settings.name, "The device")->required()->type_name("");
    own.callback([&chosen, shared, render, run] {
      chosen = {[shared, run](Progress& progress) { return run(*shared, progress); }, render, shared->json};
    });
    return own;
  };
  add_settings(
      command("add", "Save how to reach a device", " pi ssh://ada@raspberrypi", render_added_device, add),
      *shared);
  command("list", "List the devices", "", render_devices,
          [](DeviceOptions&, Progress&) { return list_devices(); });
  command(
      "test", "Run small models on a device, and say what it lacks", " pi", render_device_test,
      [](DeviceOptions& o, Progress& progress) { return test_device(o.settings.name, o.target, progress); })
      .add_option("--target", shared->target, "The runtime to try (onnxruntime, or litert on a phone)")
      ->type_name("T");
  command("remove", "Forget a device", " pi", render_removed_device,
          [](DeviceOptions& o, Progress&) { return remove_device(o.settings.name); });
}

}  // namespace planish
