#pragma once

#include <nlohmann/json.hpp>

#include "device/device.h"
#include "device/queue/request.h"

namespace planish {

struct JobOutcome {
  Json result;
  /// Names of files in the job's folder.
  std::vector<std::string> outputs;
};

struct Workplace {
  Device& device;
  /// The job's own, and empty.
  Path folder;
  /// Where the contents of a digest are.
  std::function<Path(const std::string& digest)> fetch;
  /// Holds an empty file for the digest of each engine that was built here. An engine is code, so no other is
  /// loaded.
  Path built_engines;
};

JobOutcome execute(const JobRequest& request, const Workplace& place, Progress& progress);

/// The machine and its runtimes, for those who submit jobs.
Json describe_board(Device& device);

}  // namespace planish
