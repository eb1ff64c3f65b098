#include "quant/parameters.h"

#include "base/parallel.h"

namespace planish {

Parameters choose_parameters(const Placement& placement, const StatisticsTable& statistics,
                             const Scheme& scheme, const Arithmetic& arithmetic) {
  Parameters parameters;
  const Values tensors = placement.tensors_to_calibrate();
  for (const Value* tensor : tensors) parameters.activations[tensor->name];
  parallel_for(tensors.size(), [&](size_t index, size_t /*worker*/) {
    const std::string& name = tensors[index]->name;
    parameters.activations.at(name) =
        Encoding::covering(choose_range(statistics.at(name), scheme.activations));
  });

  std::vector<const Kernel*> weighted;
  for (const Kernel& kernel : placement.kernels()) {
    if (!kernel.is_int8() || kernel.role != Role::weighted) continue;
    weighted.push_back(&kernel);
    parameters.weights[kernel.id()];
  }
  parallel_for(weighted.size(), [&](size_t index, size_t /*worker*/) {
    const Kernel& kernel = *weighted[index];
    const Encoding& input = parameters.encoding(placement, *kernel.node->inputs[0]);
    parameters.weights.at(kernel.id()) =
        round_to_nearest(kernel, choose_grid(kernel, input, scheme.weights, arithmetic));
  });
  return parameters;
}

}  // namespace planish
