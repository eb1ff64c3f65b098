#pragma once

#include "targets/target.h"

namespace planish {

/// ONNX Runtime's CPU provider.
Target onnxruntime_target(Processor processor, std::string_view version, bool fp8);

/// What the runtime fuses from Q/DQ pairs.
std::vector<KernelRule> onnxruntime_kernels();

/// Rewrites operators that have no integer kernel as ones that do.
Patterns onnxruntime_conversions();

/// ConvTranspose as a Conv that makes each position of an output cell as a channel, and a DepthToSpace.
Pattern transposed_conv_as_conv();

std::vector<Finding> check_for_onnxruntime(const Model& model, const Description& description);

}  // namespace planish
