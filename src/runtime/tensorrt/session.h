#pragma once

#include "runtime/runtime.h"

namespace planish::tensorrt {

/// The engine in a process of its own, which holds it for as long as the session lives. Its 16-bit floats
/// show as float32.
std::unique_ptr<Session> load_engine(const Path& engine, std::string label, const TrtexecSettings& settings);

}  // namespace planish::tensorrt
