#pragma once

#include <string_view>

#include "base/files.h"

namespace planish {

std::string_view version();

/// Where data that can be computed again is kept: $PLANISH_HOME/cache, or else ~/.planish/cache.
Path cache_folder();

/// The folder above the running program's `bin`. For the Python package that is Python's own prefix.
Path installation_prefix();

}  // namespace planish
