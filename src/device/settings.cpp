#include "device/settings.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <regex>

#include "base/error.h"
#include "base/installation.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view format_name = "planish-device";
constexpr int format_version = 1;
constexpr size_t longest_name = 255;

template <typename Settings, typename Visit>
void for_each_member(Settings& settings, const Visit& visit) {
  visit("name", settings.name);
  visit("address", settings.address);
  visit("ssh_config", settings.ssh_config);
  visit("partition", settings.partition);
  visit("gres", settings.gres);
  visit("srun_arguments", settings.srun_arguments);
  visit("launcher", settings.launcher);
  visit("architecture", settings.architecture);
  visit("folder", settings.folder);
  visit("cache_mb", settings.cache_mb);
  visit("timeout", settings.timeout);
  visit("calibrates", settings.calibrates);
  visit("library", settings.runtime.library);
  visit("provider", settings.runtime.provider);
  visit("provider_library", settings.runtime.provider_library);
  visit("provider_options", settings.runtime.provider_options);
  visit("session_options", settings.runtime.session_options);
  auto& trtexec = settings.runtime.trtexec;
  visit("trtexec", trtexec.path);
  visit("trtexec_arguments", trtexec.arguments);
  visit("trtexec_timeout", trtexec.timeout);
  visit("plugins", trtexec.plugins);
  visit("python", trtexec.python);
  visit("timing_caches", trtexec.timing_caches);
  visit("optimization_level", trtexec.optimization_level);
  visit("cuda_graph", trtexec.cuda_graph);
  visit("litert_library", settings.runtime.litert_library);
  visit("adb", settings.benchmark.adb);
  visit("benchmark_model", settings.benchmark.program);
  visit("delegate", settings.benchmark.delegate);
  visit("benchmark_arguments", settings.benchmark.arguments);
  visit("cloud_options", settings.cloud_options);
}

Json all_members(const DeviceSettings& settings) {
  Json json;
  for_each_member(settings, [&](const char* key, const auto& member) { json[key] = member; });
  return json;
}

void change(DeviceSettings& settings, Json given) {
  for (const char* key : {"provider_options", "session_options", "cloud_options"}) {
    if (!given.contains(key) || !given[key].is_object()) continue;
    // ONNX Runtime wants text, where people write numbers and booleans.
    for (Json& value : given[key]) {
      if (!value.is_string()) value = value.is_boolean() ? (value.get<bool>() ? "1" : "0") : value.dump();
    }
    Json merged = all_members(settings)[key];
    merged.update(given[key]);
    given[key] = merged;
  }
  std::vector<std::string> keys;
  for_each_member(settings, [&](const char* key, auto& member) {
    keys.emplace_back(key);
    try {
      if (given.contains(key)) given[key].get_to(member);
    } catch (const Json::exception&) {
      fail<UsageError>("\"{}\" must be a JSON {}, and is {}", key, Json(member).type_name(),
                       given[key].dump());
    }
    given.erase(key);
  });
  if (!given.empty())
    fail<UsageError>("\"{}\" is not a setting of a device; they are: {}", given.begin().key(),
                     fmt::join(keys, ", "));
}

bool matches(const std::string& text, const char* pattern) {
  return text.size() <= longest_name && std::regex_match(text, std::regex(pattern));
}

DeviceSettings checked(DeviceSettings settings) {
  // A host or user that starts with a dash would be an option to the programs that ssh starts.
  if (!matches(
          settings.address,
          R"(local://|adb://([\w\[][\w.:\[\]-]*)?|(qaihub|aws)://\w[ -~]*|hub://\w[\w.-]*|slurm://|(ssh|slurm)://(\w[\w.@%-]*@)?(\w[\w.-]*|\[[\w:.%]+\])(:\d+)?)")) {
    fail<UsageError>(
        "'{}' is not an address; write ssh://USER@HOST:PORT, slurm://, hub://BOARD, adb://SERIAL, "
        "qaihub://MODEL, aws://MODEL or local://",
        settings.address);
  }
  if (settings.scheme() != "slurm" &&
      !(settings.partition.empty() && settings.gres.empty() && settings.srun_arguments.empty())) {
    fail<UsageError>("a partition, GRES and arguments for srun need a slurm:// address");
  }
  litert::benchmark_flags(settings.benchmark, {});
  if (settings.scheme() != "adb" && settings.scheme() != "aws" &&
      !(settings.benchmark.delegate.empty() && settings.benchmark.arguments.empty()))
    fail<UsageError>("a delegate and arguments for benchmark_model need an adb:// or aws:// address");
  for (const double timeout : {settings.timeout, settings.runtime.trtexec.timeout}) {
    if (!(timeout >= 1 && timeout <= 1e6))
      fail<UsageError>("a device's timeout must be 1 to 1000000 seconds, not {}", timeout);
  }
  if (const int level = settings.runtime.trtexec.optimization_level; level < 0 || level > 5)
    fail<UsageError>("TensorRT's optimization level must be 0 to 5, not {}", level);
  if (settings.scheme() == "hub" && describe(settings).size() > (settings.name.empty() ? 1 : 2))
    fail<UsageError>("a queued board takes no settings here; they are those of its worker's device");
  if (!(settings.cache_mb >= 0 && settings.cache_mb <= 1e9))
    fail<UsageError>("a device's cache must be 0 to 1000000000 MB, not {}", settings.cache_mb);
  if (!matches(settings.architecture, "|x86_64|aarch64"))
    fail<UsageError>("the architecture must be x86_64 or aarch64, not '{}'", settings.architecture);
  // These reach the device's shell in one line.
  if (fmt::format("{}{}", settings.folder, fmt::join(settings.launcher, "")).find('\n') != std::string::npos)
    fail<UsageError>("a device's folder and launcher cannot hold a line break");
  if (settings.name.empty()) settings.name = settings.address;
  return settings;
}

bool is_name(const std::string& name) { return matches(name, R"(\w[\w.-]{0,63})"); }

Path file_of(const std::string& name) { return home_folder() / "devices" / (name + ".json"); }

void require_saved(const std::string& name) {
  if (is_name(name) && fs::exists(file_of(name))) return;
  std::vector<std::string> names = saved_devices();
  names.insert(names.begin(), "local");
  fail("there is no device '{}', only {}; `planish device add` adds one", name, fmt::join(names, ", "));
}

DeviceSettings load_device(const std::string& name) {
  if (name == "local") return {.name = name, .address = "local://"};
  if (name.find("://") != std::string::npos) return checked({.address = name});
  require_saved(name);
  const Path file = file_of(name);
  try {
    Json json = Json::parse(read_file(file), nullptr, true, true);
    if (json.value("version", format_version) > format_version)
      fail("a later Planish wrote it; upgrade to use it");
    json.erase("format");
    json.erase("version");
    DeviceSettings settings;
    change(settings, json);
    settings.name = name;
    return checked(settings);
  } catch (const std::exception& error) {
    fail("cannot use the device '{}', from '{}': {}", name, file.string(), error.what());
  }
}

}  // namespace

Json describe(const DeviceSettings& settings) {
  Json json = all_members(settings);
  const Json defaults = all_members({});
  for (const auto& [key, value] : defaults.items()) {
    if (json[key] == value) json.erase(key);
  }
  return json;
}

DeviceSettings find_device(const std::string& device) {
  if (!device.starts_with('{')) return load_device(device.empty() ? "local" : device);
  const Json given = Json::parse(device, nullptr, false);
  if (!given.is_object()) fail<UsageError>("the device '{}' is not valid JSON", device);
  DeviceSettings settings;
  change(settings, given);
  if (settings.address.empty()) {
    settings = load_device(settings.name);
    change(settings, given);
  }
  return checked(settings);
}

void save_device(DeviceSettings settings) {
  if (!is_name(settings.name) || settings.name == "local") {
    fail<UsageError>(
        "'{}' cannot name a device: use up to 64 letters, digits, dots and dashes, other than 'local'",
        settings.name);
  }
  const Path file = file_of(settings.name);
  settings = checked(std::move(settings));
  if (fs::exists(file))
    fail("there is a device '{0}' already; run `planish device remove {0}` first", settings.name);
  if (!settings.ssh_config.empty()) settings.ssh_config = fs::absolute(InputFile(settings.ssh_config).path());
  if (std::string& program = settings.benchmark.program; !program.empty())
    program = fs::absolute(InputFile(program).path());
  Json json{{"format", format_name}, {"version", format_version}};
  json.update(describe(settings));
  json.erase("name");
  write_file(file, to_text(json));
}

void forget_device(const std::string& name) {
  require_saved(name);
  fs::remove(file_of(name));
}

std::vector<std::string> saved_devices() {
  std::vector<std::string> names;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(home_folder() / "devices", missing)) {
    if (entry.path().extension() == ".json" && is_name(entry.path().stem()))
      names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace planish
