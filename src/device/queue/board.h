#pragma once

#include "device/device.h"

namespace planish {

/// A device behind the hub's queue. Each build, timing and batch of samples is a job of its own, so other
/// people's jobs run in between.
std::unique_ptr<Device> open_board(DeviceSettings settings, Progress& progress);

}  // namespace planish
