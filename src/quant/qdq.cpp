#include "quant/qdq.h"

#include <cmath>

#include "graph/model_copy.h"
#include "patterns/layers.h"

namespace planish {
namespace {

constexpr float largest_fp8 = 448;

// Edits a copy of the float model. Its arguments are parts of the original, which the placement refers to.
class QdqWriter {
 public:
  QdqWriter(const Placement& placement, const Parameters& parameters, const Arithmetic& arithmetic,
            Purpose purpose)
      : placement_(placement),
        parameters_(parameters),
        arithmetic_(arithmetic),
        purpose_(purpose),
        copy_(placement.model()) {}

  Model write() && {
    for (const Value* tensor : placement_.quantized_tensors()) quantize_activation(*tensor);
    for (const Kernel& kernel : placement_.kernels()) {
      if (!kernel.is_int8()) {
        keep_in_float(kernel);
        if (kernel.half == Half::weights) quantize_weights(kernel);
      } else if (kernel.role == Role::weighted) {
        quantize_weights(kernel);
        if (kernel.float_result && !arithmetic_.quantizes_inputs_only) separate_float_result(kernel);
        if (kernel.is_dynamic && purpose_ == Purpose::simulation) round_rows(kernel);
      } else if (kernel.role == Role::rescaling) {
        quantize_constants(kernel);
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

  bool is_fp8() const { return arithmetic_.activation_type == DType::float8e4m3fn; }
  int stored(int code) const { return arithmetic_.activation_type == DType::int8 ? code - 128 : code; }

  // Returns the scale and the zero point.
  Values constants_of(const std::string& name, const Encoding& encoding) {
    if (is_fp8()) {
      return {constant(name + "/scale", Tensor::scalar(encoding.range().high / largest_fp8)),
              constant(name + "/zero_point", Tensor::zeros(DType::float8e4m3fn, {}))};
    }
    return {constant(name + "/scale", Tensor::scalar(encoding.scale)),
            constant(name + "/zero_point",
                     Tensor::scalar(stored(encoding.zero_point)).cast(arithmetic_.activation_type))};
  }

  // Quantizes `source` by one encoding and reads the codes by another. The new parts are named after `name`.
  const Value* quantize_and_back(const Value& source, const std::string& name, const Encoding& written,
                                 const Encoding& read) {
    const Node* before = node_after(model_, source.producer);
    const Values to = constants_of(name, read);
    const Values from = written == read ? to : constants_of(name + "/before", written);
    const auto clipped = [&](const Value* input, Tensor low, Tensor high) {
      return emit(
          before, "Clip", name + "/narrow",
          {input, constant(name + "/low", std::move(low)), constant(name + "/high", std::move(high))});
    };
    const auto code = [&](int number) {
      return Tensor::scalar(stored(number)).cast(arithmetic_.activation_type);
    };
    const bool narrow = !written.uses_all_codes();
    const Value* floats = &source;
    if (narrow && arithmetic_.quantizes_inputs_only)
      floats = clipped(floats, Tensor::scalar(written.range().low), Tensor::scalar(written.range().high));
    const Value* codes = emit(before, "QuantizeLinear", name + "/quantize", {floats, from[0], from[1]});
    // Between the two, it leaves the kernels on both sides whole.
    if (narrow && !arithmetic_.quantizes_inputs_only)
      codes = clipped(codes, code(written.first), code(written.last));
    const Value* result = emit(before, "DequantizeLinear", name + "/dequantize", {codes, to[0], to[1]});
    model_.edit(*codes).type = {arithmetic_.activation_type, source.type.dims};
    model_.edit(*result).type = {DType::float32, source.type.dims};
    return result;
  }

  // A runtime only fuses a kernel whose result goes straight into a Q, so a clamp in between has to go or
  // move.
  const Value* quantize_result(const Kernel& maker, const Value& value, const Encoding& encoding) {
    const Node& last = *value.producer;
    if (last.is("HardSigmoid")) {
      // It is the codes of its sloping part, read as running from 0 to 1. Alone, it needs a kernel to make
      // them.
      const Value* source = last.inputs[0];
      if (!maker.clamp)
        source =
            emit(&last, "Mul", last.name + "/rescale", {source, exact_constant(last, Tensor::scalar(1.0F))});
      const Encoding slope{1 / (255 * last.get<float>("alpha", 0.2F)),
                           static_cast<int>(std::lround(255 * last.get<float>("beta", 0.5F)))};
      const Encoding unit = Encoding::covering({0, 1});
      if (encoding == unit) return quantize_and_back(*source, value.name, slope, unit);
      return quantize_and_back(*quantize_and_back(*source, value.name + "/slope", slope, unit), value.name,
                               encoding, encoding);
    }
    if (maker.clamp) {
      const auto [low, high] = *clamp_bounds(*maker.clamp);
      const bool implied = encoding.enforces({static_cast<float>(low), static_cast<float>(high)});
      const Value* unclamped =
          quantize_and_back(*last.inputs[0], implied ? value.name : last.inputs[0]->name, encoding, encoding);
      if (implied) return unclamped;
      model_.set_input(last, 0, unclamped);
    }
    return quantize_and_back(value, value.name, encoding, encoding);
  }

  void quantize_activation(const Value& original) {
    const Value& value = copy_[original];
    const Encoding& encoding = parameters_.encoding(placement_, original);
    const bool integers_only = placement_.is_made_in_integers(original);
    const Value* result = integers_only && !arithmetic_.quantizes_inputs_only
                              ? quantize_result(*placement_.kernel_of(original.producer), value, encoding)
                              : quantize_and_back(value, value.name, encoding, encoding);
    for (const Use& use : original.uses) {
      if (integers_only || placement_.reads_integers(use))
        model_.set_input(copy_[*use.node], use.operand, result);
    }
    if (integers_only) model_.move_output(value, *result);
  }

  // Constant codes get a DQ. Floats get a Q before it, with int8 codes.
  const Value* dequantized(const Node& reader, const std::string& name, Tensor stored_values,
                           const std::vector<float>& scales, int zero_point, std::optional<int64_t> axis) {
    const Tensor zeros =
        axis ? Tensor::vector(std::vector(scales.size(), zero_point)) : Tensor::scalar(zero_point);
    const bool are_codes = stored_values.dtype() != DType::float32;
    const DType dtype = are_codes ? stored_values.dtype() : DType::int8;
    Values inputs{constant(name, std::move(stored_values)),
                  constant(name + "/scale", axis ? Tensor::vector(scales) : Tensor::scalar(scales[0])),
                  constant(name + "/zero_point",
                           is_fp8() ? Tensor::zeros(DType::float8e4m3fn, zeros.shape()) : zeros.cast(dtype))};
    const Attributes attributes = axis ? Attributes{{"axis", *axis}} : Attributes{};
    if (!are_codes) inputs[0] = emit(&reader, "QuantizeLinear", name + "/quantize", inputs, attributes);
    return emit(&reader, "DequantizeLinear", name + "/dequantize", inputs, attributes);
  }

  void quantize_weights(const Kernel& kernel) {
    const Node& node = copy_[*kernel.node];
    const QuantizedWeights& weights = parameters_.weights.at(kernel.id());
    const auto& [grid, codes, bias] = weights;
    const auto along = [&](int64_t axis) { return grid.per_channel ? std::optional(axis) : std::nullopt; };
    std::vector<float> weight_scales = grid.scales;
    // The same reach, on FP8's own grid.
    for (float& scale : weight_scales) scale *= is_fp8() ? static_cast<float>(grid.limit) / largest_fp8 : 1;
    const Tensor stored_weights = is_fp8()                            ? kernel.weights()
                                  : arithmetic_.quantizes_inputs_only ? decode(kernel, weights)
                                                                      : codes;
    model_.set_input(
        node, 1,
        dequantized(node, node.name + std::string(kernel.is_dynamic ? dynamic_weight_mark : "/weight"),
                    stored_weights, weight_scales, grid.zero_point, along(kernel.channel_axis())));
    if (!kernel.bias_value() && std::ranges::all_of(bias, [](float value) { return value == 0; })) return;
    if (node.is("MatMul") && !kernel.bias_add) return;
    const Node& adder = kernel.bias_add ? copy_[*kernel.bias_add] : node;
    const size_t operand = !kernel.bias_add ? 2 : adder.inputs[0]->constant() ? 0 : 1;
    if (arithmetic_.quantizes_inputs_only || !kernel.is_int8() || kernel.is_dynamic)
      return model_.set_input(adder, operand, constant(node.name + "/bias", Tensor::vector(bias)));

    const float input_scale = parameters_.encoding(placement_, *kernel.node->inputs[0]).scale;
    std::vector<float> scales;
    std::vector<double> steps;
    for (size_t channel = 0; channel < bias.size(); ++channel) {
      scales.push_back(input_scale * grid.scales[channel]);
      steps.push_back(std::nearbyint(static_cast<double>(bias[channel]) / scales.back()));
    }
    // A runtime may join a MatMul and its Add into a Gemm, which a float bias would take out of integers.
    model_.set_input(adder, operand,
                     dequantized(node, node.name + "/bias", Tensor::vector(steps).cast(DType::int32), scales,
                                 0, along(0)));
  }

  // As a dynamic kernel does: to 255 steps between zero and the extremes of each row, or of each picture.
  void round_rows(const Kernel& kernel) {
    constexpr int64_t first_with_axes_as_input = 18;
    const Node& node = copy_[*kernel.node];
    const Value* rows = node.inputs[0];
    const auto step_of = [&](const std::string& op, Values inputs, Attributes attributes = {}) {
      return emit(&node, op, node.name + "/rows/" + op, std::move(inputs), std::move(attributes));
    };
    const auto number = [&](float value) {
      return constant(node.name + "/rows/number", Tensor::scalar(value));
    };
    const auto extreme = [&](const std::string& op) {
      Shape last{-1};
      for (int64_t axis = 1; node.is("Conv") && axis + 1 < kernel.weights().rank(); ++axis)
        last.push_back(axis);
      const Value* found =
          model_.opset() >= first_with_axes_as_input
              ? step_of("Reduce" + op, {rows, constant(node.name + "/rows/axes", Tensor::vector(last))})
              : step_of("Reduce" + op, {rows}, {{"axes", last}});
      return step_of(op, {found, number(op == "Max" ? smallest_scale : 0)});
    };
    const Value* step = step_of("Div", {step_of("Sub", {extreme("Max"), extreme("Min")}), number(255)});
    const Value* rounded = step_of("Mul", {step_of("Round", {step_of("Div", {rows, step})}), step});
    model_.edit(*rounded).type = kernel.node->inputs[0]->type;
    model_.set_input(node, 0, rounded);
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
    const Value& value = copy_[original];
    const Value* copy = emit(node_after(model_, value.producer), "Sum", value.name + "/keep_float", {&value});
    model_.replace_uses(value, *copy);
    model_.set_input(*copy->producer, 0, &value);
  }

  const Value* exact_constant(const Node& reader, const Tensor& tensor) {
    const Encoding encoding = *Encoding::exact_for(tensor.values<float>());
    std::vector<int> codes;
    for (const float value : tensor.values<float>()) codes.push_back(stored(encoding.code(value)));
    return dequantized(reader, reader.name + "/constant",
                       Tensor::from(tensor.shape(), codes).cast(arithmetic_.activation_type),
                       {encoding.scale}, stored(encoding.zero_point), {});
  }

  static bool scales_channels(const Node& node) {
    const Tensor* factors = node.is("Mul") ? node.constant_input(1) : nullptr;
    return factors && factors->rank() == 3 && factors->size() > 1 && node.inputs[0]->rank() == 4 &&
           node.inputs[0]->size(1) == factors->size() && factors->shape()[0] == factors->size() &&
           std::ranges::min(factors->values<float>()) > 0;
  }

  // Every weight is 1, and the factors are their scales.
  void turn_into_conv(const Node& mul, const Tensor& factors) {
    const Tensor ones =
        Tensor::from<int8_t>({factors.size(), 1, 1, 1}, std::vector<int8_t>(factors.size(), 1));
    const std::vector scales(factors.values<float>().begin(), factors.values<float>().end());
    model_.set_input(mul, 1, dequantized(mul, mul.name + "/weight", ones, scales, 0, 0));
    model_.edit(mul).op = "Conv";
    model_.edit(mul).attributes = {{"group", factors.size()}};
  }

  void quantize_constants(const Kernel& kernel) {
    const Node& node = copy_[*kernel.node];
    if (arithmetic_.scales_channels_by_conv && scales_channels(*kernel.node))
      return turn_into_conv(node, *kernel.node->constant_input(1));
    for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
      if (const Tensor* tensor = kernel.node->constant_input(operand))
        model_.set_input(node, operand, exact_constant(node, *tensor));
    }
  }

  // The runtime moves a DQ forward through layout changes before it looks for layers to quantize by itself.
  void keep_in_float(const Kernel& kernel) {
    const Node& node = copy_[*kernel.node];
    const bool has_weights =
        node.is("Conv") || node.is("ConvTranspose") || node.is("Gemm") || kernel.bias_add;
    if (!arithmetic_.quantizes_layers_between_qdq || !has_weights || !node.constant_input(1) ||
        node.graph->parent)
      return;
    const Value* source = kernel.node->inputs[0];
    const auto is_dequantized = [&](const Value& value) {
      return kernel.half == Half::input || placement_.is_made_in_integers(value) ||
             (value.producer && value.producer->is("DequantizeLinear"));
    };
    for (const Kernel* maker = nullptr; !is_dequantized(*source); source = maker->node->inputs[0]) {
      maker = placement_.kernel_of(source->producer);
      if (!maker || maker->role != Role::moving) return;
    }
    // A Sum of one input is a copy that no optimizer of the runtime removes.
    model_.set_input(node, 0, emit(&node, "Sum", node.name + "/keep_float", {node.inputs[0]}));
  }

  const Placement& placement_;
  const Parameters& parameters_;
  const Arithmetic& arithmetic_;
  Purpose purpose_;
  ModelCopy copy_;
  Model& model_ = copy_.model();
};

}  // namespace

Model insert_qdq(const Placement& placement, const Parameters& parameters, const Arithmetic& arithmetic,
                 Purpose purpose) {
  return QdqWriter(placement, parameters, arithmetic, purpose).write();
}

}  // namespace planish
