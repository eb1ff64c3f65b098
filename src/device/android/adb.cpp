#include "device/android/adb.h"

#include <fmt/ranges.h>

#include <ranges>
#include <sstream>

#include "base/error.h"
#include "base/process.h"
#include "base/shell.h"
#include "runtime/text.h"

namespace planish {
namespace {

// By serial. Lines about the server's start may come first.
KeyValues states_of(std::string_view listing) {
  KeyValues states;
  for (const std::string_view line : split(listing, "\n")) {
    if (const size_t tab = line.find('\t'); tab != std::string_view::npos)
      states[std::string(line.substr(0, tab))] = line.substr(tab + 1);
  }
  return states;
}

std::string_view remedy_for(std::string_view state) {
  if (state == "unauthorized" || state == "authorizing")
    return "unlock it, and allow USB debugging from this computer";
  if (state.starts_with("no permissions")) return "give your user access to it with a udev rule";
  if (state == "offline" || state == "connecting") return "plug it in again, or run `adb reconnect offline`";
  return "start Android on it";
}

std::string last_line(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("\r\n") + 1);
  return std::string(text.substr(text.rfind('\n') + 1));
}

}  // namespace

Adb::Adb(const DeviceSettings& settings, const Progress& progress)
    : program_(settings.benchmark.adb.empty() ? "adb" : settings.benchmark.adb),
      timeout_(settings.timeout),
      progress_(progress) {
  serial_ = choose_phone(std::string(settings.host()));
}

std::string Adb::choose_phone(const std::string& wanted) const {
  const KeyValues states = states_of(call({"devices"}, 0));
  const auto serials = fmt::format("{}", fmt::join(states | std::views::keys, ", "));
  if (states.empty()) fail("adb sees no phone; plug one in, and turn its USB debugging on");
  if (wanted.empty() && states.size() > 1)
    fail("adb sees several phones; name one, as adb://SERIAL: {}", serials);
  const auto found = wanted.empty() ? states.begin() : states.find(wanted);
  if (found == states.end()) fail("adb sees no phone '{}', only {}", wanted, serials);
  const auto& [serial, state] = *found;
  if (state != "device")
    fail("adb says '{}' of the phone '{}'; {}", state.substr(0, state.find(" (")), serial, remedy_for(state));
  return serial;
}

std::string Adb::call(std::vector<std::string> words, double seconds, bool cancels) const {
  const std::string verb = words[0];
  if (!serial_.empty()) words.insert(words.begin(), {"-s", serial_});
  words.insert(words.begin(), program_);
  std::optional<Process> process;
  try {
    process.emplace(words);
  } catch (const Error& error) {
    fail("{}; install Android's platform tools, or give the device --adb", error.what());
  }
  const auto end = std::chrono::steady_clock::now() +
                   std::chrono::duration<double>(cancels ? timeout_ + seconds : seconds);
  Process::Result result = process->finish([&] {
    if (cancels) progress_.throw_if_cancelled();
    if (std::chrono::steady_clock::now() > end)
      fail("`adb {}` hangs: it has taken {:g} s, which is the device's --timeout", verb, timeout_);
  });
  if (result.status != 0)
    fail("`adb {}` {}: {}", verb, result.ending(),
         last_line(result.errors.empty() ? result.output : result.errors));
  // Old phones end their lines as a terminal does.
  std::erase(result.output, '\r');
  return result.output;
}

// Old phones report no status, so a status is left to mean that adb itself failed.
std::string Adb::shell(const std::vector<std::string>& words, double seconds) const {
  return call({"shell", shell_line(words) + " 2>&1; true"}, seconds);
}

void Adb::clean_up(const std::string& script) const noexcept {
  constexpr double patience = 10;
  try {
    call({"shell", script}, patience, false);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the phone is gone, which the job has reported
  }
}

void Adb::push(const Path& file, const std::string& destination) const {
  call({"push", std::filesystem::absolute(file), destination}, 0);
}

Machine Adb::describe() const {
  const std::string properties = shell({"getprop"});
  const auto property = [&](std::string_view name) {
    return std::string(between(properties, fmt::format("[{}]: [", name), "]\n"));
  };
  const std::string facts = shell({"cat", "/proc/meminfo", "/proc/cpuinfo"});
  size_t kilobytes = 0;
  std::istringstream(std::string(between(facts, "MemTotal:"))) >> kilobytes;
  const std::string abi = property("ro.product.cpu.abi");
  const std::string chip = property("ro.soc.model");
  return {.host = fmt::format("{} {}", property("ro.product.manufacturer"), property("ro.product.model")),
          .system = "Android " + property("ro.build.version.release"),
          .architecture = abi,
          .processor = chip.empty() ? property("ro.board.platform") : chip,
          .family = abi.starts_with("arm") ? Processor::arm : Processor::any,
          .processors = split(facts, "\nprocessor").size() - 1,
          .memory_bytes = kilobytes * 1024};
}

}  // namespace planish
