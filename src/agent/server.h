#pragma once

#include "base/files.h"

namespace planish {

/// Says why on standard error, where Planish looks once the connection has ended.
void say_last_words(std::string_view text);

/// Answers requests from standard input on `output`. Ends the process, without waiting for those that run,
/// once the input closes or falls silent, or the runtime hangs.
[[noreturn]] void serve(int output, const Path& cache, const Path& job);

}  // namespace planish
