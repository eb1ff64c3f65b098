#include "deploy/summaries.h"

#include <nlohmann/json.hpp>

namespace planish {

Json count_steps(const Plan& plan) {
  std::map<std::string, int> counts;
  for (const Step& step : plan.steps) {
    if (step.apply) ++counts[step.pattern];
  }
  return counts;
}

bool is_quantized(const Model& model) {
  return std::ranges::any_of(all_nodes(model.graph()),
                             [](const Node* node) { return node->op == "DequantizeLinear"; });
}

bool was_quantized_before(const Kernel& kernel) {
  const Value* weights = kernel.node->input(1);
  return kernel.role == Role::floating && weights && weights->producer &&
         weights->producer->is("DequantizeLinear");
}

Json count_layers(const Placement& placement) {
  int in_int8 = 0;
  int before = 0;
  Json in_float = Json::array();
  for (const Kernel& kernel : placement.kernels()) {
    if (!kernel.is_layer()) continue;
    if (kernel.is_int8()) {
      ++in_int8;
    } else if (was_quantized_before(kernel)) {
      ++before;
    } else {
      in_float.push_back({{"id", kernel.id()}, {"reason", kernel.reason}});
    }
  }
  return {
      {"int8", in_int8}, {"quantized_before", before}, {"float", in_float.size()}, {"in_float", in_float}};
}

size_t count_samples(const Dataset& data) {
  size_t samples = 0;
  for (size_t index = 0; index < data.size(); ++index) samples += data.sample_count(index);
  return samples;
}

size_t total_size(const std::vector<Path>& files) {
  size_t size = 0;
  for (const Path& file : files) size += std::filesystem::file_size(file);
  return size;
}

}  // namespace planish
