#pragma once

#include <chrono>
#include <string>

// Whether the process behind a run is still there.

namespace planish {

inline constexpr std::chrono::seconds heartbeat_interval(30);

/// Names this process for as long as it lives, and no other ever.
std::string this_process();

/// Certain for a process of this machine; for another, it goes by the time since its last heartbeat.
bool has_died(std::string_view process, int64_t silence_ms);

std::string user_name();

}  // namespace planish
