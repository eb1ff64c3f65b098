#include "tracking/liveness.h"

#include <fmt/format.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace planish {
namespace {

std::string first_line(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

// Within it, a process id means the same to this user as to the run's.
const std::string& this_scope() {
  std::error_code unknown;
  static const std::string scope =
      fmt::format("{} {} {} ", first_line("/proc/sys/kernel/random/boot_id"),
                  std::filesystem::read_symlink("/proc/self/ns/pid", unknown).string(), ::getuid());
  return scope;
}

// Ids are used again, but not with the same starting time. Empty if the process has ended.
std::string name_of(int id) {
  constexpr int fields_to_start_time = 19;
  const std::string status = first_line(fmt::format("/proc/{}/stat", id));
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string field;
  if (!(fields >> field) || field == "Z") return "";
  for (int index = 0; index < fields_to_start_time; ++index) fields >> field;
  return fmt::format("{}{} {}", this_scope(), id, field);
}

}  // namespace

std::string this_process() { return name_of(::getpid()); }

bool has_died(std::string_view process, int64_t silence_ms) {
  if (!process.starts_with(this_scope()))
    return std::chrono::milliseconds(silence_ms) > 4 * heartbeat_interval;
  int id = 0;
  std::istringstream(std::string(process.substr(this_scope().size()))) >> id;
  return name_of(id) != process;
}

std::string user_name() {
  passwd entry{};
  passwd* user = nullptr;
  std::array<char, 4096> texts{};
  ::getpwuid_r(::getuid(), &entry, texts.data(), texts.size(), &user);
  return user ? user->pw_name : fmt::format("user {}", ::getuid());
}

}  // namespace planish
