#include "targets/litert/lowering.h"

#include "graph/shapes.h"
#include "targets/litert/step.h"

namespace planish::litert {
namespace {

const Rule* find_rule(const Node& node) {
  static const Rules rules = [] {
    Rules all;
    for (const auto family :
         {convolution_rules, product_rules, spatial_rules, math_rules, shape_rules, quantizer_rules})
      all.merge(family());
    return all;
  }();
  const auto found = rules.find(node.op);
  return found != rules.end() && (node.domain.empty() || node.domain == channels_last_domain) ? &found->second
                                                                                              : nullptr;
}

std::string remedy_for(const Node& node) {
  if (is_any(node, {"NonMaxSuppression", "NonZero", "Unique", "Compress", "RoiAlign"}))
    return "export the model up to its boxes and scores, and select among them in the application";
  if (!node.subgraphs.empty()) return "export the model without control flow, for one size of its inputs";
  if (is_any(node, {"LSTM", "GRU", "RNN"}))
    return "export one step of it, with its state among the inputs and outputs";
  if (node.op.starts_with("QLinear") || node.op.ends_with("Integer") || node.is("DynamicQuantizeLinear"))
    return "start from the float model, or from one with QuantizeLinear and DequantizeLinear nodes";
  return "write it with other operators, or use another target";
}

bool is_storable(const Value& value) {
  using enum DType;
  return shape_of(value) && std::ranges::count(std::array{float32, int8, uint8, int32, int64, boolean},
                                               stored_type(value.type.dtype)) > 0;
}

class Lowering {
 public:
  Lowering(const Model& model, const PortOptions& ports) : model_(model), ports_(ports) {}

  Lowered run() && {
    const Graph& graph = model_.graph();
    for (const Value* input : graph.inputs) add_input(*input);
    // Each node would only say the same again.
    if (!obstacles_.empty()) return {.obstacles = std::move(obstacles_)};
    // An operator may take in a later node, and then needs that one's constants.
    for (const bool only_constants : {true, false}) {
      for (const Node& node : graph.nodes) {
        const auto is_constant = [&](const Value* input) {
          return !input || input->constant() ||
                 (state_.ids.contains(input) && to_[state_.ids.at(input)].data);
        };
        if ((!only_constants || std::ranges::all_of(node.inputs, is_constant)) &&
            state_.done.insert(&node).second)
          lower(node);
      }
    }
    if (!obstacles_.empty()) return {.obstacles = std::move(obstacles_)};
    for (const Value* output : graph.outputs) add_output(*output);
    return {std::move(to_).finish()};
  }

 private:
  FilePort port_of(const Value& value, Id id) {
    to_.file().tensors[id].name = value.name;
    return {value.name, id, value.type.dtype, ports_.channels_last && value.rank() == 4};
  }

  static Quantization as_unsigned(Quantization codes) {
    codes.zero_points[0] += 128;
    return codes;
  }

  void add_input(const Value& input) {
    if (!is_storable(input)) {
      const bool has_size = shape_of(input).has_value();
      return obstacles_.push_back(
          {.problem =
               has_size ? fmt::format("input '{}' holds {} elements", input.name, to_string(input.type.dtype))
                        : fmt::format("input '{}' has free sizes, and a .tflite file is written for one size",
                                      input.name),
           .remedy = has_size ? "export the model with floats or 32-bit integers"
                              : fmt::format("pass --shape {}=DIMS", input.name)});
    }
    to_.name_after(input.name + "/quantize");
    const Quantization codes =
        ports_.type == DType::float32 || !holds_floats(input) ? Quantization{} : wanted_codes(input);
    const bool is_unsigned = codes && ports_.type == DType::uint8;
    const Id id = to_.variable(codes ? ports_.type : stored_type(input.type.dtype), *shape_of(input),
                               is_unsigned ? as_unsigned(codes) : codes);
    to_.file().inputs.push_back(port_of(input, id));
    state_.ids[&input] = is_unsigned ? to_.quantized(id, codes) : id;
  }

  void add_output(const Value& output) {
    to_.name_after(output.name + "/output");
    Id id = state_.ids.contains(&output)
                ? state_.ids.at(&output)
                : to_.constant(output.constant()->cast(stored_type(output.type.dtype)));
    if (holds_floats(output) && (ports_.type == DType::float32 || to_[id].data)) id = to_.floats(id);
    if ((holds_floats(output) ? ports_.type : output.type.dtype) == DType::uint8 && to_.has_codes(id))
      id = to_.emit(Op::quantize, {id},
                    to_.variable(DType::uint8, to_.shape(id), as_unsigned(to_[id].quantization)));
    // Each port needs a tensor of its own, which an operator writes.
    if (!to_.maker(id) || std::ranges::count(to_.file().outputs, id, &FilePort::tensor) > 0)
      id = to_.emit(Op::reshape, {id, to_.indices(to_.shape(id))}, to_.shape(id));
    to_.file().outputs.push_back(port_of(output, id));
  }

  void lower(const Node& node) {
    const auto is_missing = [&](const Value* input) {
      return input && !input->constant() && !state_.ids.contains(input);
    };
    const Rule* rule = find_rule(node);
    to_.name_after(node.name);
    try {
      if (!rule) throw Obstacle("Planish has no LiteRT form of this operator", remedy_for(node));
      // What follows from an obstacle is not one of its own.
      if (std::ranges::any_of(node.inputs, is_missing)) return stand_in_for(node);
      for (const Value* output : node.outputs) {
        if (!output || is_storable(*output)) continue;
        if (shape_of(*output))
          throw Obstacle(fmt::format("it makes {} elements", to_string(output->type.dtype)),
                         "export the model with floats, or 8-bit codes");
        throw Obstacle("the size of its result depends on the data",
                       "export the model so that all sizes follow from those of its inputs");
      }
      Step step(state_, node);
      (*rule)(step);
    } catch (const Obstacle& obstacle) {
      const bool is_own =
          node.made_by.empty() || node.sources.empty() || std::ranges::count(node.sources, node.name) > 0;
      obstacles_.push_back({.node = is_own ? node.name : node.sources.back(),
                            .op = node.op,
                            .problem = obstacle.problem,
                            .remedy = obstacle.remedy});
      stand_in_for(node);
    }
  }

  void stand_in_for(const Node& node) {
    for (const Value* output : node.outputs) {
      if (output && is_storable(*output))
        state_.ids[output] = to_.variable(stored_type(output->type.dtype), *shape_of(*output));
    }
  }

  const Model& model_;
  const PortOptions& ports_;
  State state_;
  Builder& to_ = state_.builder;
  std::vector<Finding> obstacles_;
};

}  // namespace

Lowered lower(const Model& model, const PortOptions& ports) { return Lowering(model, ports).run(); }

bool has_lowering(const Node& node) { return find_rule(node) != nullptr; }

}  // namespace planish::litert
