#pragma once

#include <string>

#include "base/files.h"

namespace planish {

/// Becomes the Python importer, since only Python can run PyTorch. Returns only by throwing.
[[noreturn]] void run_importer(const std::string& source, const Path& output, bool json);

}  // namespace planish
