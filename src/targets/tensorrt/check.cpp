// From the operator list of TensorRT's ONNX parser, 10.15, and its rules for Q and DQ.

#include "patterns/operands.h"
#include "targets/tensorrt/target.h"

namespace planish {
namespace {

bool is_integer_operator(const Node& node) {
  return is_any(node,
                {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul"});
}

bool is_unsupported(const Node& node) {
  return (node.domain.empty() && (node.op.starts_with("Sequence") || node.op.starts_with("Optional") ||
                                  node.op.starts_with("String") || node.op.starts_with("Bit"))) ||
         is_any(node, {"AffineGrid", "Bernoulli", "CenterCropPad", "Col2Im", "Compress", "ConcatFromSequence",
                       "Det", "ImageDecoder", "MaxRoiPool", "MaxUnpool", "MelWeightMatrix", "Multinomial",
                       "NegativeLogLikelihoodLoss", "RegexFullMatch", "SoftmaxCrossEntropyLoss",
                       "SplitToSequence", "TfIdfVectorizer", "Unique"});
}

// Empty if the Q or DQ is one that TensorRT takes.
std::string quantizer_problem(const Node& node) {
  const Value* zero = node.input(2);
  const DType codes = zero                          ? zero->type.dtype
                      : node.is("DequantizeLinear") ? node.inputs[0]->type.dtype
                                                    : DType::int8;
  if (codes == DType::uint8 || codes == DType::int32)
    return fmt::format("its codes are {}, which TensorRT does not quantize to", to_string(codes));
  const auto is_nonzero = [](std::byte byte) { return byte != std::byte{}; };
  if (zero && zero->constant() && std::ranges::any_of(zero->constant()->bytes(), is_nonzero))
    return "its zero point is not 0";
  const Tensor* scale = node.constant_input(1);
  if (scale && is_float(scale->dtype()) &&
      !std::ranges::all_of(scale->to_doubles(), [](double number) { return number > 0; }))
    return "its scale is not positive";
  return "";
}

}  // namespace

std::vector<Finding> check_for_tensorrt(const Model& model) {
  constexpr const char* requantize = "quantize the float model with `planish quantize --target tensorrt`";
  std::vector<Finding> findings;
  for (const Node* node : all_nodes(model.graph())) {
    const auto report = [&](std::string problem, std::string remedy,
                            Finding::Severity severity = Finding::Severity::error) {
      findings.push_back({severity, node->name, node->op, std::move(problem), std::move(remedy)});
    };
    if (!node->domain.empty()) {
      report("it is not one of ONNX's own operators",
             "give TensorRT a plugin for it, or export it as standard operators", Finding::Severity::warning);
    } else if (is_integer_operator(*node)) {
      report("TensorRT reads integer layers only as Q/DQ", requantize);
    } else if (is_unsupported(*node)) {
      report("TensorRT does not have this operator",
             "export it as other operators, or move it out of the model");
    } else if (std::string problem = is_quantizer(*node) ? quantizer_problem(*node) : ""; !problem.empty()) {
      report(std::move(problem), requantize);
    }
  }
  return findings;
}

}  // namespace planish
