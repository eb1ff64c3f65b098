#pragma once

#include "targets/target.h"

namespace planish {

/// NVIDIA's TensorRT 10, with explicit quantization. The host's processor plays no part.
Target tensorrt_target(Processor processor);

std::vector<KernelRule> tensorrt_kernels();
std::vector<Finding> check_for_tensorrt(const Model& model);

}  // namespace planish
