#pragma once

#include "device/device.h"

namespace planish {

/// It times .tflite files with benchmark_model. Their results come from this machine's LiteRT.
std::unique_ptr<Device> open_phone(DeviceSettings settings, Progress& progress);

}  // namespace planish
