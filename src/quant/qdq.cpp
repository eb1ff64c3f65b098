#include "quant/qdq.h"

#include <cmath>

#include "patterns/layers.h"

namespace planish {
namespace {

const Node* node_after(const Model& model, const Node* node) {
  const auto& nodes = model.graph().nodes;
  const auto next = node ? std::next(std::list<Node>::const_iterator(node->position)) : nodes.begin();
  return next == nodes.end() ? nullptr : &*next;
}

// Edits a copy of the float model. Its arguments are parts of the original, which the placement refers to.
class QdqWriter {
 public:
  QdqWriter(const Placement& placement, const Parameters& parameters, const Arithmetic& arithmetic)
      : placement_(placement), parameters_(parameters), arithmetic_(arithmetic), model_(placement.model()) {
    values_ = values_by_name(model_);
    const auto originals = all_nodes(placement.model().graph());
    const auto copies = all_nodes(model_.graph());
    for (size_t index = 0; index < copies.size(); ++index) nodes_[originals[index]] = copies[index];
  }

  Model write() && {
    for (const Value* tensor : placement_.quantized_tensors()) quantize_activation(*tensor);
    for (const Kernel& kernel : placement_.kernels()) {
      if (!kernel.is_int8()) {
        keep_in_float(kernel);
      } else if (kernel.role == Role::weighted) {
        quantize_weights(kernel);
        separate_float_result(kernel);
      } else if (kernel.role == Role::rescaling) {
        quantize_scalars(kernel);
      }
    }
    model_.erase_unused();
    return std::move(model_);
  }

 private:
  const Value* constant(const std::string& name, Tensor tensor) {
    return model_.add_constant(model_.graph(), name, std::move(tensor));
  }

  const Value* emit(const Node* before, const std::string& op, const std::string& name, Values inputs,
                    Attributes attributes = {}) {
    const Operation operation{.op = op, .attributes = std::move(attributes), .name = name};
    return model_.emit(model_.graph(), before, operation, std::move(inputs)).output();
  }

  Tensor stored(int code) const {
    return Tensor::scalar(arithmetic_.activation_type == DType::int8 ? code - 128 : code)
        .cast(arithmetic_.activation_type);
  }

  const Value* quantize_and_back(const Value& value, const Encoding& encoding) {
    const Node* before = node_after(model_, value.producer);
    const Value* scale = constant(value.name + "/scale", Tensor::scalar(encoding.scale));
    const Value* zero = constant(value.name + "/zero_point", stored(encoding.zero_point));
    const Value* codes = emit(before, "QuantizeLinear", value.name + "/quantize", {&value, scale, zero});
    const Value* result = emit(before, "DequantizeLinear", value.name + "/dequantize", {codes, scale, zero});
    model_.edit(*codes).type = {arithmetic_.activation_type, value.type.dims};
    model_.edit(*result).type = {DType::float32, value.type.dims};
    return result;
  }

  // A runtime only fuses a kernel whose result goes straight into a Q, so a clamp in between has to go or
  // move.
  const Value& result_to_quantize(const Kernel& maker, const Encoding& encoding) {
    const Node& clamp = *nodes_.at(maker.clamp);
    const auto [low, high] = *clamp_bounds(*maker.clamp);
    if (encoding.enforces({static_cast<float>(low), static_cast<float>(high)})) return *clamp.inputs[0];
    model_.set_input(clamp, 0, quantize_and_back(*clamp.inputs[0], encoding));
    return *clamp.output();
  }

  void quantize_activation(const Value& original) {
    const Value& value = *values_.at(original.name);
    const Encoding& encoding = parameters_.encoding(placement_, original);
    const bool integers_only = placement_.is_made_in_integers(original);
    const Kernel* maker = placement_.kernel_of(original.producer);
    const Value* result = quantize_and_back(
        integers_only && maker->clamp ? result_to_quantize(*maker, encoding) : value, encoding);
    for (const Use& use : original.uses) {
      if (integers_only || placement_.reads_integers(use))
        model_.set_input(*nodes_.at(use.node), use.operand, result);
    }
    if (integers_only) model_.move_output(value, *result);
  }

  const Value* dequantized(const Node& reader, const std::string& name, Tensor codes,
                           const std::vector<float>& scales, int zero_point, std::optional<int64_t> axis) {
    const Tensor zeros =
        axis ? Tensor::vector(std::vector(scales.size(), zero_point)) : Tensor::scalar(zero_point);
    const DType dtype = codes.dtype();
    const Values inputs{constant(name, std::move(codes)),
                        constant(name + "/scale", axis ? Tensor::vector(scales) : Tensor::scalar(scales[0])),
                        constant(name + "/zero_point", zeros.cast(dtype))};
    return emit(&reader, "DequantizeLinear", name + "/dequantize", inputs,
                axis ? Attributes{{"axis", *axis}} : Attributes{});
  }

  void quantize_weights(const Kernel& kernel) {
    const Node& node = *nodes_.at(kernel.node);
    const auto& [grid, codes, bias] = parameters_.weights.at(kernel.id());
    const auto along = [&](int64_t axis) { return grid.per_channel ? std::optional(axis) : std::nullopt; };
    model_.set_input(node, 1,
                     dequantized(node, node.name + "/weight", codes, grid.scales, grid.zero_point,
                                 along(kernel.channel_axis())));
    if (!kernel.bias_value() && std::ranges::all_of(bias, [](float value) { return value == 0; })) return;

    if (node.is("MatMul") && !kernel.bias_add) return;
    const float input_scale = parameters_.encoding(placement_, *kernel.node->inputs[0]).scale;
    std::vector<float> scales;
    std::vector<double> steps;
    for (size_t channel = 0; channel < bias.size(); ++channel) {
      scales.push_back(input_scale * grid.scales[channel]);
      steps.push_back(std::nearbyint(static_cast<double>(bias[channel]) / scales.back()));
    }
    // A runtime may join a MatMul and its Add into a Gemm, which a float bias would take out of integers.
    const Node& adder = kernel.bias_add ? *nodes_.at(kernel.bias_add) : node;
    const size_t operand = !kernel.bias_add ? 2 : adder.inputs[0]->constant() ? 0 : 1;
    model_.set_input(adder, operand,
                     dequantized(node, node.name + "/bias", Tensor::vector(steps).cast(DType::int32), scales,
                                 0, along(0)));
  }

  bool leads_to_integers(const Use& use) const {
    const Kernel* reader = placement_.kernel_of(use.node);
    const auto goes_on = [&](const Use& next) { return leads_to_integers(next); };
    return placement_.reads_integers(use) ||
           (reader && reader->role == Role::moving && std::ranges::any_of(use.node->output()->uses, goes_on));
  }

  // The runtime finds no kernel for a float result that goes into a clamp, or into a Q beside other readers.
  void separate_float_result(const Kernel& kernel) {
    if (placement_.is_made_in_integers(*kernel.outputs()[0])) return;
    const Value& original = *(kernel.bias_add ? kernel.bias_add : kernel.node)->output();
    const bool shared = original.uses.size() + original.is_output() > 1;
    const auto is_in_the_way = [&](const Use& use) {
      return use.node->is("Relu") || use.node->is("Clip") || (shared && leads_to_integers(use));
    };
    if (std::ranges::none_of(original.uses, is_in_the_way)) return;
    const Value& value = *values_.at(original.name);
    const Value* copy = emit(node_after(model_, value.producer), "Sum", value.name + "/keep_float", {&value});
    model_.replace_uses(value, *copy);
    model_.set_input(*copy->producer, 0, &value);
  }

  // A scalar is exact as the last code of a range that ends at it.
  void quantize_scalars(const Kernel& kernel) {
    const Node& node = *nodes_.at(kernel.node);
    for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
      const Tensor* scalar = kernel.node->constant_input(operand);
      if (!scalar) continue;
      const float number = scalar->values<float>()[0];
      const Encoding encoding = Encoding::covering({number, number});
      const Tensor code = stored(encoding.code(number)).reshaped(scalar->shape());
      const auto zero_point = static_cast<int>(stored(encoding.zero_point).to_int64s()[0]);
      model_.set_input(node, operand,
                       dequantized(node, node.name + "/constant", code, {encoding.scale}, zero_point, {}));
    }
  }

  // The runtime moves a DQ forward through layout changes before it looks for layers to quantize by itself.
  void keep_in_float(const Kernel& kernel) {
    const Node& node = *nodes_.at(kernel.node);
    const bool has_weights =
        node.is("Conv") || node.is("ConvTranspose") || node.is("Gemm") || kernel.bias_add;
    if (!arithmetic_.quantizes_layers_between_qdq || !has_weights || node.graph->parent) return;
    const Value* source = kernel.node->inputs[0];
    for (const Kernel* maker = nullptr; !placement_.is_made_in_integers(*source);
         source = maker->node->inputs[0]) {
      maker = placement_.kernel_of(source->producer);
      if (!maker || maker->role != Role::moving) return;
    }
    // A Sum of one input is a copy that no optimizer of the runtime removes.
    model_.set_input(node, 0, emit(&node, "Sum", node.name + "/keep_float", {node.inputs[0]}));
  }

  const Placement& placement_;
  const Parameters& parameters_;
  const Arithmetic& arithmetic_;
  Model model_;
  std::unordered_map<std::string, const Value*> values_;
  std::unordered_map<const Node*, const Node*> nodes_;
};

}  // namespace

Model insert_qdq(const Placement& placement, const Parameters& parameters, const Arithmetic& arithmetic) {
  return QdqWriter(placement, parameters, arithmetic).write();
}

}  // namespace planish
