#pragma once

#include "runtime/runtime.h"

namespace planish::tensorrt {

/// Throws unless trtexec runs here and finds a GPU.
std::unique_ptr<Runtime> open_tensorrt(const TrtexecSettings& settings);

/// The words of trtexec that give a build's precisions, and the ranges of its inputs.
std::vector<std::string> build_flags(const CompileOptions& options);

/// The words that make trtexec time the GPU's work alone, or with the copies, in a version from 8.6 to 11.
std::vector<std::string> timing_flags(int major_version, bool cuda_graph, bool with_copies);

}  // namespace planish::tensorrt
