#include "base/installation.h"

#include <cstdlib>

#include "base/error.h"

namespace planish {

std::string_view version() { return PLANISH_VERSION; }

Path home_folder() {
  if (const char* home = std::getenv("PLANISH_HOME"); home && *home) return home;
  if (const char* home = std::getenv("HOME"); home && *home) return Path(home) / ".planish";
  fail("neither PLANISH_HOME nor HOME is set");
}

Path installation_prefix() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

}  // namespace planish
