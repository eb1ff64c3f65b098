#pragma once

#include "device/device.h"
#include "graph/model.h"

namespace planish {

/// The file of `model`, with its weight files.
ModelFile file_of(const Model& model);

/// Loads a model that is to give results on the device.
std::unique_ptr<Session> load_for_results(Device& device, const ModelFile& file,
                                          const SessionOptions& options);

/// Tells `progress` too. Empty unless the runtime gave nodes to the CPU that were meant for an accelerator.
std::vector<std::string> warn_of_fallback(const Runtime& runtime, const Session& session, Progress& progress);

}  // namespace planish
