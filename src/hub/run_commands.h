#pragma once

#include "tracking/tracker.h"

// `planish runs` and `planish login`. Each returns the object that `--json` prints.

namespace planish {

/// Of all projects if there is no name; the newest first.
Json list_runs(const std::string& project, const std::string& filter, size_t most);
/// With the paths of its artifacts, and the runs right below it.
Json show_run(const std::string& run);
Json compare_runs(const std::vector<std::string>& runs);
/// All artifacts, or those at or below `path`.
Json download_run(const std::string& run, const std::string& path, const Path& folder, Progress& progress);
/// For good, with the runs below it.
Json delete_run(const std::string& run);

/// Saves the address, if the server there takes the key.
Json log_in(http::Address address);

}  // namespace planish
