#pragma once

#include <string_view>

#include "base/files.h"

namespace planish {

std::string_view version();

/// $PLANISH_HOME, or else ~/.planish.
Path home_folder();

/// Where data that can be computed again is kept.
inline Path cache_folder() { return home_folder() / "cache"; }

/// The folder above the running program's `bin`. For the Python package that is Python's own prefix.
Path installation_prefix();

}  // namespace planish
