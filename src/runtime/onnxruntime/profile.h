#pragma once

#include <string_view>
#include <vector>

#include "runtime/runtime.h"

namespace planish::ort {

/// Averages the kernel events in the profiler's file over the whole runs that follow the warm-up.
std::vector<Layer> read_profile(std::string_view trace, size_t warmup_runs);

}  // namespace planish::ort
