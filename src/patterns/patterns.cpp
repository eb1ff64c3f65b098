#include "patterns/patterns.h"

#include "patterns/families.h"

namespace planish {

// At each node the first pattern that fits wins, so those that cost least and remove most come first.
Patterns simplification_patterns() {
  Patterns all;
  for (const auto family : {no_op_patterns, shape_patterns, constant_patterns, duplicate_patterns,
                            transpose_patterns, reshape_patterns, sequence_patterns, activation_patterns,
                            layer_norm_patterns, attention_patterns, absorption_patterns}) {
    std::ranges::move(family(), back_inserter(all));
  }
  return all;
}

Patterns without(Patterns patterns, std::string_view name) {
  std::erase_if(patterns, [&](const Pattern& pattern) { return pattern.name() == name; });
  return patterns;
}

Verdict can_recompose(const Match& match, const Value& input, std::string_view onnx_op, int64_t opset) {
  if (input.type.dtype == DType::float64) {
    return Verdict::refuse(Why::unsupported_type, "runtimes compute {} in float32 at most, found float64",
                           onnx_op);
  }
  if (!holds_floats(input)) return Verdict::unrelated();
  if (match.opset() >= opset) return Verdict::accept();
  return Verdict::refuse(Why::opset_too_old, "{} needs opset {}, found {}", onnx_op, opset, match.opset());
}

}  // namespace planish
