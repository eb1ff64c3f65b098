#pragma once

#include "data/dataset.h"
#include "device/settings.h"

// Device clouds have clients only in Python, so planish.clouds does their part, in a process of its own.

namespace planish {

/// Returns its result. After a cancellation it waits until that has stopped the job in the cloud.
Json ask_cloud(const DeviceSettings& device, Json request, Progress& progress);

/// As `invoke`, with all the samples in one job.
Json invoke_in_cloud(const DeviceSettings& device, const Path& artifact, DataOptions data_options,
                     const Path& output, Progress& progress);

}  // namespace planish
