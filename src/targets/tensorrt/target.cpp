#include "targets/tensorrt/target.h"

#include "patterns/patterns.h"

namespace planish {

Target tensorrt_target(Processor /*processor*/) {
  Patterns lower = simplification_patterns();
  std::ranges::move(lowering_patterns(), back_inserter(lower));
  lower.push_back(spatial_mean_as_pool());
  // Opset 20 has Gelu, and is the newest that the parser of TensorRT 10.1 reads.
  return {.description = {"tensorrt",
                          Processor::any,
                          20,
                          {.activation_type = DType::int8, .quantizes_inputs_only = true}},
          .convert = simplification_patterns(),
          .fuse = fusion_patterns(),
          .lower = std::move(lower),
          .kernels = tensorrt_kernels(),
          .check = check_for_tensorrt};
}

}  // namespace planish
