#pragma once

#include "runtime/runtime.h"

namespace planish::ort {

std::unique_ptr<Runtime> open_onnxruntime(const RuntimeSettings& settings);

}  // namespace planish::ort
