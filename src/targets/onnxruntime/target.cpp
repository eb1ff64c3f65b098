#include "targets/onnxruntime/target.h"

#include "base/error.h"
#include "patterns/patterns.h"

namespace planish {
namespace {

Arithmetic arithmetic_on(Processor processor) {
  // Without VNNI, x86 kernels add two products of uint8 and int8 in 16 bits: 2 * 255 * 64 still fits.
  // Their depthwise kernels widen to 16 bits before they multiply, so those are exact everywhere.
  const bool may_saturate = processor == Processor::any || processor == Processor::x86_avx2;
  // Arm's quickest kernels take signed activations. On x86 those often fall back to float.
  return {.activation_type = processor == Processor::arm ? DType::int8 : DType::uint8,
          .weight_limit = may_saturate ? 64 : 127,
          .depthwise_weight_limit = 127,
          .quantizes_layers_between_qdq = true,
          // QLinearMul broadcasts on one thread, and a pixel at a time.
          .scales_channels_by_conv = true};
}

}  // namespace

Target onnxruntime_target(Processor processor, std::string_view version, bool fp8) {
  if (!version.empty())
    fail<UsageError>("onnxruntime takes no target version: its files are the same for all");
  if (fp8) fail<UsageError>("onnxruntime has no FP8 kernels; that precision is for --target tensorrt");
  // Opset 20 has Gelu, and loads in ONNX Runtime 1.17 and later.
  const Description description{"onnxruntime", processor, 20, arithmetic_on(processor)};
  Patterns lower = without(simplification_patterns(), "recompose-hard-swish");
  for (const Patterns& more : {lowering_patterns(), onnxruntime_conversions()})
    lower.insert(lower.end(), more.begin(), more.end());
  return {.description = description,
          .convert = simplification_patterns(),
          .fuse = fusion_patterns(),
          .lower = std::move(lower),
          .kernels = onnxruntime_kernels(),
          .check = [description](const Model& model) { return check_for_onnxruntime(model, description); },
          .runtime = "onnxruntime"};
}

}  // namespace planish
