#include <atomic>
#include <cmath>

#include "graph/model_copy.h"
#include "graph/shapes.h"
#include "patterns/operands.h"
#include "quant/observe.h"
#include "targets/tensorrt/target.h"

namespace planish::tensorrt {
namespace {

// A quarter of float16's largest number, as room for samples that calibration did not have.
constexpr float largest_safe = 65504.0F / 4;
constexpr float smallest_normal = 0x1p-14F;
constexpr float smallest_subnormal = 0x1p-24F;

bool is_float32(const Value* value) { return value && value->type.dtype == DType::float32; }
bool is_qdq(const Node& node) { return node.is("QuantizeLinear") || node.is("DequantizeLinear"); }

// Powers, roots and logarithms are missing since they leave float16's range so easily.
bool has_half_form(const Node& node) {
  return is_any(node, {"Abs",
                       "Add",
                       "AveragePool",
                       "BatchNormalization",
                       "Clip",
                       "Concat",
                       "Conv",
                       "ConvTranspose",
                       "DepthToSpace",
                       "Einsum",
                       "Elu",
                       "Erf",
                       "Expand",
                       "Flatten",
                       "Gather",
                       "Gelu",
                       "Gemm",
                       "GlobalAveragePool",
                       "GlobalMaxPool",
                       "HardSigmoid",
                       "HardSwish",
                       "Identity",
                       "InstanceNormalization",
                       "LayerNormalization",
                       "LeakyRelu",
                       "MatMul",
                       "Max",
                       "MaxPool",
                       "Min",
                       "Mish",
                       "Mul",
                       "Neg",
                       "Pad",
                       "PRelu",
                       "ReduceMax",
                       "ReduceMean",
                       "ReduceMin",
                       "Relu",
                       "Reshape",
                       "Resize",
                       "Sigmoid",
                       "Slice",
                       "Softmax",
                       "SpaceToDepth",
                       "Split",
                       "Squeeze",
                       "Sub",
                       "Sum",
                       "Tanh",
                       "Tile",
                       "Transpose",
                       "Unsqueeze",
                       "Where"}) ||
         (node.is("Div") && node.constant_input(1));
}

// Resize's scales have a type of their own.
size_t typed_operands(const Node& node) { return node.is("Resize") ? 1 : node.inputs.size(); }

bool fits_half(const Value& value, const std::set<std::string>& large) {
  if (!value.constant()) return !large.contains(value.name);
  float reach = 0;
  for (const float number : value.constant()->values<float>()) {
    if (std::isfinite(number)) reach = std::max(reach, std::abs(number));
  }
  // A bias may vanish, unlike a factor or the epsilon of a norm.
  const bool is_bias = std::ranges::all_of(value.uses, [&](const Use& use) {
    return use.node->is("Add")
               ? value.constant()->size() > 1
               : use.operand == 2 &&
                     is_any(*use.node, {"Conv", "ConvTranspose", "Gemm", "LayerNormalization"});
  });
  return (reach == 0 || is_bias || reach >= smallest_normal) && reach <= largest_safe;
}

bool overflows(const Node& node, const std::set<std::string>& large) {
  const auto is_too_wide = [&](const Value* value) { return is_float32(value) && !fits_half(*value, large); };
  return std::ranges::any_of(std::span(node.inputs).first(typed_operands(node)), is_too_wide) ||
         std::ranges::any_of(node.outputs, is_too_wide);
}

// Floats that come from integers alone, such as sizes, have to stay exact.
std::unordered_set<const Node*> candidates(const Model& model) {
  std::unordered_set<const Value*> signals;
  std::ranges::copy_if(model.graph().inputs, inserter(signals, signals.end()), is_float32);
  std::unordered_set<const Node*> nodes;
  for (const Node& node : model.graph().nodes) {
    const bool starts = is_any(node, {"Conv", "MatMul", "Gemm", "DequantizeLinear"}) ||
                        (node.is("Gather") && node.constant_input(0));
    if (!starts &&
        std::ranges::none_of(node.inputs, [&](const Value* input) { return signals.contains(input); }))
      continue;
    std::ranges::copy_if(node.outputs, inserter(signals, signals.end()), is_float32);
    if (has_half_form(node) && is_float32(node.output()) && (node.outputs.size() == 1 || node.is("Split")))
      nodes.insert(&node);
  }
  return nodes;
}

// A Cast between a Q, its DQ and their readers would split the integer kernel, so those have one type.
std::unordered_set<const Node*> half_nodes(const Model& model, const std::set<std::string>& large) {
  std::unordered_set<const Node*> half = candidates(model);
  for (const Node& node : model.graph().nodes) {
    if (is_qdq(node) && is_float32(node.inputs[1]) && node.constant_input(1)) half.insert(&node);
  }
  std::erase_if(half, [&](const Node* node) { return overflows(*node, large); });
  for (size_t before = 0; before != half.size();) {
    before = half.size();
    for (const Node& node : model.graph().nodes) {
      if (!is_qdq(node)) continue;
      std::vector<const Node*> kernel{&node};
      for (const Use& use : node.output()->uses) {
        if (!use.node->is("Shape")) kernel.push_back(use.node);
      }
      if (std::ranges::all_of(kernel, [&](const Node* part) { return half.contains(part); })) continue;
      for (const Node* part : kernel) half.erase(part);
    }
  }
  return half;
}

// A subnormal scale is rounded up, so that it stays positive and nothing clips.
Tensor half_scales(const Tensor& scales) {
  std::vector<float> values(scales.values<float>().begin(), scales.values<float>().end());
  for (float& value : values) {
    if (value < smallest_normal) value = std::ceil(value / smallest_subnormal) * smallest_subnormal;
  }
  return Tensor::from(scales.shape(), values).cast(DType::float16);
}

}  // namespace

std::set<std::string> large_tensors(const Model& model, const Dataset& data, Progress& progress) {
  Model typed = model;
  infer_shapes(typed);
  Values tensors;
  for (const Value& value : typed.graph().values) {
    const bool repeats_another = value.producer && value.producer->is("DequantizeLinear");
    if (is_float32(&value) && !value.constant() && !repeats_another) tensors.push_back(&value);
  }
  std::vector<std::atomic<bool>> is_large(tensors.size());
  progress.begin("Looking for FP16 overflows", data.size());
  const auto see = [&](const Observation& seen) {
    // Infinities, as in a mask, stay what they are.
    if (std::ranges::any_of(
            seen.values, [](float value) { return std::abs(value) > largest_safe && std::isfinite(value); }))
      is_large[seen.tensor] = true;
  };
  observe(literal_onnxruntime(), typed, tensors, data, see, progress);
  std::set<std::string> names;
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (is_large[index]) names.insert(tensors[index]->name);
  }
  return names;
}

std::vector<std::string> overflowing_nodes(const Model& model, const std::set<std::string>& large) {
  Model typed = model;
  infer_shapes(typed);
  std::vector<std::string> names;
  const auto possible = candidates(typed);
  for (const Node& node : typed.graph().nodes) {
    const auto is_large = [&](const Value* value) { return value && large.contains(value->name); };
    const bool has_large =
        std::ranges::any_of(node.inputs, is_large) || std::ranges::any_of(node.outputs, is_large);
    if (has_large || (possible.contains(&node) && overflows(node, large))) names.push_back(node.name);
  }
  return names;
}

Model to_half(Model model, const std::set<std::string>& large) {
  infer_shapes(model);
  const auto half = half_nodes(model, large);
  const Graph& graph = model.graph();
  const auto cast = [&](const Value& value, DType to) {
    const Operation operation{.op = "Cast",
                              .attributes = {{"to", static_cast<int64_t>(to)}},
                              .name = fmt::format("{}/{}", value.name, to_string(to))};
    return model.emit(graph, node_after(model, value.producer), operation, {&value}).output();
  };
  Values floats;
  for (const Value& value : graph.values) {
    if (is_float32(&value)) floats.push_back(&value);
  }
  for (const Value* value : floats) {
    const bool is_half = half.contains(value->producer);
    const Value* other = nullptr;
    for (const Use& use : std::vector(value->uses)) {
      const bool wants_half = half.contains(use.node) && use.operand < typed_operands(*use.node);
      if (wants_half == is_half || use.node->is("Shape")) continue;
      if (!other && value->constant()) {
        const bool is_scale = is_qdq(*use.node) && use.operand == 1;
        other = model.add_constant(
            graph, value->name + "/float16",
            is_scale ? half_scales(*value->constant()) : value->constant()->cast(DType::float16));
      }
      if (!other) other = cast(*value, is_half ? DType::float32 : DType::float16);
      model.set_input(*use.node, use.operand, other);
    }
    if (is_half && value->is_output())
      model.move_output(*value, other ? *other : *cast(*value, DType::float32));
  }
  model.erase_unused();
  infer_shapes(model);
  return model;
}

}  // namespace planish::tensorrt
