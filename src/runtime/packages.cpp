#include "runtime/packages.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "base/installation.h"

namespace planish {
namespace {

std::mutex mutex;
std::map<std::string, Path> named_packages;
std::string named_python;

// Where pip installs: beside Planish, into an active environment, for the user, and for the system.
std::vector<Path> python_prefixes() {
  std::vector<Path> prefixes{installation_prefix()};
  for (const auto& [variable, below] :
       {std::pair{"VIRTUAL_ENV", ""}, {"CONDA_PREFIX", ""}, {"HOME", ".local"}}) {
    if (const char* folder = std::getenv(variable); folder && *folder)
      prefixes.push_back(Path(folder) / below);
  }
  prefixes.insert(prefixes.end(), {"/usr/local", "/usr"});
  return prefixes;
}

}  // namespace

std::vector<Path> entries_starting_with(const Path& folder, std::string_view start) {
  std::vector<Path> found;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    if (entry.path().filename().string().starts_with(start)) found.push_back(entry.path());
  }
  std::ranges::sort(found, std::greater{});
  return found;
}

std::vector<Path> python_packages(const std::string& name) {
  std::vector<Path> packages;
  if (const std::scoped_lock lock(mutex); named_packages.contains(name))
    packages.push_back(named_packages[name]);
  for (const Path& prefix : python_prefixes()) {
    for (const Path& python : entries_starting_with(prefix / "lib", "python3")) {
      for (const char* site : {"site-packages", "dist-packages"}) packages.push_back(python / site / name);
    }
  }
  return packages;
}

void set_python_package(const std::string& name, const Path& folder) {
  const std::scoped_lock lock(mutex);
  named_packages[name] = folder;
}

std::string python_program() {
  if (const char* chosen = std::getenv("PLANISH_PYTHON"); chosen && *chosen) return chosen;
  const std::scoped_lock lock(mutex);
  return named_python.empty() ? (installation_prefix() / "bin" / "python3").string() : named_python;
}

void set_python(const std::string& program) {
  const std::scoped_lock lock(mutex);
  named_python = program;
}

}  // namespace planish
