#pragma once

#include "targets/target.h"
#include "targets/tensorrt/version.h"

namespace planish {

Target tensorrt_target(Processor processor, std::string_view version, bool fp8);

namespace tensorrt {

Patterns conversions(Version version);
/// Those that have to wait until the groups are found.
Patterns late_conversions();
std::vector<KernelRule> kernels(bool fp8);

/// Whether the version has the node's operator, in that form.
bool takes(const Node& node, Version version, int64_t opset);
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
