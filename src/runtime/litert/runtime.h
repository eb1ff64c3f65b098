#pragma once

#include "runtime/runtime.h"

namespace planish::litert {

/// Runs .tflite files on this machine's CPU, with XNNPACK. `wanted` is the library, as in RuntimeSettings.
std::unique_ptr<Runtime> open_litert(const std::string& wanted);

/// Of a file, or of an image that image_of_file made.
Tensor bytes_of(const Artifact& artifact);
std::string label_of(const Artifact& artifact);

/// $PLANISH_LITERT, or else a Python package's; empty if there is none.
std::string default_library();

}  // namespace planish::litert
