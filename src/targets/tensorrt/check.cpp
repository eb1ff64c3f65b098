// From the source of TensorRT's ONNX parser, 8.6 and 10.1, and from NVIDIA's notes on later releases.

#include "patterns/operands.h"
#include "targets/tensorrt/target.h"

namespace planish::tensorrt {
namespace {

constexpr const char* requantize = "quantize the float model with `planish quantize --target tensorrt`";
constexpr const char* rewrite = "export it as other operators, or move it out of the model";

bool is_integer_operator(const Node& node) {
  return is_any(node,
                {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul"});
}

// Empty if no release has it.
std::optional<Version> first_release_with(const Node& node) {
  static const std::map<std::string_view, Version> added{{"CastLike", {10, 1}},
                                                         {"DeformConv", {10, 1}},
                                                         {"Gelu", {10, 1}},
                                                         {"Hardmax", {10, 1}},
                                                         {"Mish", {10, 1}},
                                                         {"BlackmanWindow", {10, 4}},
                                                         {"HammingWindow", {10, 4}},
                                                         {"HannWindow", {10, 4}},
                                                         {"STFT", {10, 5}},
                                                         {"Attention", {10, 14}},
                                                         {"RMSNormalization", {10, 15}},
                                                         {"RotaryEmbedding", {10, 15}},
                                                         {"TensorScatter", {10, 15}},
                                                         {"Swish", {11, 0}},
                                                         {"DFT", {11, 2}}};
  if (const auto found = added.find(node.op); found != added.end()) return found->second;
  const bool is_missing =
      node.op.starts_with("Sequence") || node.op.starts_with("Optional") || node.op.starts_with("String") ||
      node.op.starts_with("Bit") ||
      is_any(node, {"AffineGrid", "Bernoulli", "CenterCropPad", "Col2Im", "Compress", "ConcatFromSequence",
                    "Det", "ImageDecoder", "MaxRoiPool", "MaxUnpool", "MelWeightMatrix", "Multinomial",
                    "NegativeLogLikelihoodLoss", "RegexFullMatch", "SoftmaxCrossEntropyLoss",
                    "SplitToSequence", "TfIdfVectorizer", "Unique"});
  return is_missing ? std::nullopt : std::optional(Version{});
}

// The parser takes the result of a Constant node as it does an initializer.
const Tensor* fixed(const Value* value) {
  if (!value) return nullptr;
  if (value->producer && value->producer->is("Identity")) return fixed(value->producer->inputs[0]);
  return value->producer && value->producer->is("Constant") ? value->producer->find<Tensor>("value")
                                                            : value->constant();
}

bool is_computed(const Value* value) {
  return value && !fixed(value) && !(value->producer && value->producer->is("Constant"));
}

bool comes_from_inputs(const Value& value) {
  std::unordered_set<const Value*> seen{&value};
  for (Values pending{&value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    if (next->is_input) return true;
    for (const Value* input : next->producer ? dependencies(*next->producer) : Values{}) {
      if (input && seen.insert(input).second) pending.push_back(input);
    }
  }
  return false;
}

// These return what is wrong with a node, or nothing.

std::string resize_problem(const Node& node) {
  const auto coordinates = node.get<std::string>("coordinate_transformation_mode", "half_pixel");
  if (coordinates == "tf_crop_and_resize" || coordinates == "half_pixel_symmetric")
    return "its coordinates are " + coordinates;
  if (node.get<int64_t>("antialias", 0) != 0) return "it antialiases";
  return node.get<std::string>("keep_aspect_ratio_policy", "stretch") == "stretch"
             ? ""
             : "it keeps the aspect ratio";
}

std::string recurrence_problem(const Node& node) {
  if (node.get<int64_t>("layout", 0) != 0) return "its batch axis comes first";
  if (node.get<int64_t>("input_forget", 0) != 0) return "it couples its input and forget gates";
  const auto names = node.get<std::vector<std::string>>("activations", {});
  const bool differ =
      node.get<std::string>("direction", "") == "bidirectional" &&
      !std::ranges::equal(std::span(names).first(names.size() / 2), std::span(names).last(names.size() / 2));
  return differ ? "its two directions have different activations" : "";
}

std::string operand_problem(const Node& node) {
  const bool has_axes = node.op.starts_with("Reduce") || is_any(node, {"Squeeze", "Unsqueeze", "CumSum"});
  if ((has_axes && is_computed(node.input(1))) ||
      (is_any(node, {"Slice", "Pad"}) && is_computed(node.input(3))))
    return "its axes are computed";
  if (node.is("OneHot") && comes_from_inputs(*node.inputs[1])) return "its depth depends on the inputs";
  if (const Tensor* count = node.is("TopK") ? fixed(node.input(1)) : nullptr;
      count && count->to_int64s().at(0) > 3840)
    return "it picks more than 3840 values";
  if (const Tensor* training = node.is("Dropout") ? fixed(node.input(2)) : nullptr;
      training && training->to_int64s().at(0) != 0)
    return "it is in training mode";
  if (node.is("EyeLike") && !shape_of(*node.inputs[0])) return "its shape is not fixed";
  return "";
}

std::string restriction(const Node& node, Version version, int64_t opset) {
  const auto is_used = [](const Value* output) { return output && output->is_used(); };
  if (node.is("Resize")) return resize_problem(node);
  if (is_any(node, {"LSTM", "GRU", "RNN"})) return recurrence_problem(node);
  if (is_any(node, {"MaxPool", "AveragePool", "LpPool"}) &&
      std::ranges::any_of(node.get<Integers>("dilations", {}), [](int64_t step) { return step != 1; }))
    return "it is dilated";
  if (node.is("MaxPool") && node.outputs.size() > 1) return "it also gives indices";
  if (is_any(node, {"LayerNormalization", "Attention"}) &&
      std::ranges::any_of(std::span(node.outputs).subspan(1), is_used))
    return "more than its first result is used";
  if (node.is("BatchNormalization") && node.get<int64_t>("training_mode", 0) != 0)
    return "it is in training mode";
  if (node.is("ScatterND") && node.get<std::string>("reduction", "none") != "none")
    return "it has a reduction";
  if (node.is("GridSample") && node.inputs[0]->rank().value_or(4) != 4 && version < Version{11, 2})
    return "its input does not have four axes";
  if (node.is("GroupNormalization") && opset >= 21 && version < Version{10, 9})
    return "it has a scale for each channel";
  if (node.is("Attention") &&
      (node.inputs[0]->rank().value_or(4) != 4 || node.input(4) || node.get<float>("softcap", 0) != 0))
    return "it has three axes, a cache or a soft cap";
  if (is_any(node, {"LpNormalization", "LpPool"}) && node.get<int64_t>("p", 2) > 2)
    return "its power is over 2";
  return operand_problem(node);
}

std::string codes_problem(const Node& node, Version version) {
  const Value* zero = node.input(2);
  const DType codes = zero                          ? zero->type.dtype
                      : node.is("DequantizeLinear") ? node.inputs[0]->type.dtype
                                                    : DType::int8;
  const bool is_newer = codes == DType::float8e4m3fn || codes == DType::int4 || codes == DType::float4e2m1;
  if (codes != DType::int8 && codes != DType::undefined && !(is_newer && version.major >= 10))
    return fmt::format("its codes are {}, which TensorRT {} does not quantize to", to_string(codes),
                       version.text());
  if (!zero && version.major < 10) return "it has no zero point";
  if (fixed(zero) &&
      std::ranges::any_of(fixed(zero)->bytes(), [](std::byte byte) { return byte != std::byte{}; }))
    return "its zero point is not 0";
  if (node.is("DequantizeLinear") && fixed(node.inputs[0]) && version.major < 10)
    return "its weights are stored as integers, not as floats before a Q";
  return "";
}

// Where the output channels of weights lie, if `node` dequantizes those of a layer.
std::optional<int64_t> channel_axis(const Node& node) {
  if (!node.is("DequantizeLinear") || node.output()->uses.size() != 1 || node.output()->uses[0].operand != 1)
    return std::nullopt;
  const Node& layer = *node.output()->uses[0].node;
  if (layer.is("Conv") || (layer.is("Gemm") && layer.get<int64_t>("transB", 0) != 0)) return 0;
  if (layer.is("ConvTranspose") || layer.is("Gemm") || (layer.is("MatMul") && node.output()->rank() == 2))
    return 1;
  return std::nullopt;
}

std::string scale_problem(const Node& node, Version version) {
  const Value& scale = *node.inputs[1];
  if (comes_from_inputs(scale)) return "its scale is not constant";
  if (scale.type.dtype != DType::float32 && version.major < 10) return "its scale is not float32";
  const Tensor* numbers = fixed(&scale);
  if (!numbers || !is_float(numbers->dtype())) return "";
  if (!std::ranges::all_of(numbers->to_doubles(), [](double number) { return number > 0; }))
    return "its scale is not positive";
  if (numbers->size() == 1 || numbers->rank() > 1) return "";
  if (comes_from_inputs(*node.inputs[0])) return "it has a scale for each channel of an activation";
  const auto* axis = node.find<int64_t>("axis");
  if (!axis) return "it has no axis, which TensorRT takes for 0 and ONNX for 1";
  const auto wanted = channel_axis(node);
  if (wanted && from_front(*axis, node.output()->rank().value_or(0)) != *wanted)
    return "its scales do not run along the output channels";
  return "";
}

}  // namespace

bool takes(const Node& node, Version version, int64_t opset) {
  const auto since = first_release_with(node);
  return since && version >= *since && restriction(node, version, opset).empty();
}

std::vector<Finding> check(const Model& model, Version version) {
  using enum Finding::Severity;
  std::vector<Finding> findings;
  // The parser does not refuse an opset, only what it meets in one.
  if (model.opset() > version.opset()) {
    findings.push_back({.severity = warning,
                        .problem = fmt::format("TensorRT {} knows opsets up to {}, and this is {}",
                                               version.text(), version.opset(), model.opset()),
                        .remedy = fmt::format("export the model in opset {}", version.opset())});
  }
  for (const Node* node : all_nodes(model.graph())) {
    const auto report = [&](std::string problem, std::string remedy, Finding::Severity severity = error) {
      if (!problem.empty())
        findings.push_back({severity, node->name, node->op, std::move(problem), std::move(remedy)});
    };
    const auto since = first_release_with(*node);
    if (!node->domain.empty()) {
      report("it is not one of ONNX's own operators",
             "give TensorRT a plugin for it, or export it as standard operators", warning);
    } else if (is_integer_operator(*node)) {
      report("TensorRT reads integer layers only as Q/DQ", requantize);
    } else if (!since) {
      report("TensorRT does not have this operator", rewrite);
    } else if (version < *since) {
      const bool is_lowered = is_any(
          *node, {"Gelu", "Mish", "CastLike", "Swish", "Attention", "RMSNormalization", "RotaryEmbedding"});
      report(fmt::format("TensorRT has this operator from {} on", since->text()),
             is_lowered ? "`planish compile` and `quantize` write it as others, for this --target-version"
                        : rewrite);
    } else if (is_quantizer(*node)) {
      const std::string problem = codes_problem(*node, version);
      report(problem.empty() ? scale_problem(*node, version) : problem, requantize);
    } else if (const std::string problem = restriction(*node, version, model.opset()); !problem.empty()) {
      report(fmt::format("{}, which TensorRT {} does not take", problem, version.text()), rewrite);
    }
  }
  const auto is_wide_layer = [](const Node& node) {
    return is_any(node, {"Conv", "ConvTranspose", "Gemm", "MatMul"}) &&
           node.output()->type.dtype == DType::float32;
  };
  const auto is_half = [](const Value& value) {
    return value.type.dtype == DType::float16 || value.type.dtype == DType::bfloat16;
  };
  if (version.is_strongly_typed() && std::ranges::any_of(model.graph().nodes, is_wide_layer) &&
      std::ranges::none_of(model.graph().values, is_half)) {
    findings.push_back(
        {.severity = warning,
         .problem = "TensorRT 11 has no --fp16, so all that is not quantized would run in FP32",
         .remedy = "`planish quantize --target-version 11` converts the rest to FP16"});
  }
  return findings;
}

}  // namespace planish::tensorrt
