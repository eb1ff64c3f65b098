#pragma once

#include "targets/target.h"
#include "targets/tensorrt/version.h"

namespace planish {

Target tensorrt_target(Processor processor, std::string_view version);

namespace tensorrt {

std::vector<KernelRule> kernels();
std::vector<Finding> check(const Model& model, Version version);

/// The same computation in opset 17. Throws, naming the node, if it has no form there.
Model to_opset_17(Model model);

/// The names of the float32 tensors that come near float16's limit on some sample.
std::set<std::string> large_tensors(const Model& model, const Dataset& data, Progress& progress);

/// The nodes that could compute in float16, were it not for those tensors or for their constants.
std::vector<std::string> overflowing_nodes(const Model& model, const std::set<std::string>& large);

/// Computes in float16 wherever that is safe. Inputs and outputs keep their types.
Model to_half(Model model, const std::set<std::string>& large);

}  // namespace tensorrt
}  // namespace planish
