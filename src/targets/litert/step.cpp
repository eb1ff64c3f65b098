#include "targets/litert/step.h"

#include "patterns/layers.h"

namespace planish::litert {
namespace {

const Node* only_reader_of(const Value& value) {
  return value.uses.size() == 1 && !value.is_output() ? value.uses[0].node : nullptr;
}

}  // namespace

Activation activation_of(const Node* node) {
  const auto bounds = node ? clamp_bounds(*node) : std::nullopt;
  if (!bounds || !holds_floats(*node->output())) return Activation::none;
  if (bounds->low == 0 && bounds->high >= std::numeric_limits<float>::max()) return Activation::relu;
  if (bounds == Bounds{0, 6}) return Activation::relu6;
  return bounds == Bounds{-1, 1} ? Activation::relu_1_to_1 : Activation::none;
}

bool only_moves(const Node& node) {
  return is_any(node, {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"});
}

Id Step::operator[](size_t operand) const {
  const Value& value = *node.inputs[operand];
  const Id id = id_of(value);
  if (holds_floats(value) || !to.has_codes(id) || node.is("DequantizeLinear") || only_moves(node)) return id;
  const Quantization codes = to[id].quantization;
  if (codes.scales.size() > 1)
    throw Obstacle("it computes on codes that have several scales", "start from the float model");
  const double zero =
      static_cast<double>(codes.zero_points[0]) + (value.type.dtype == DType::uint8 ? 128 : 0);
  const Id steps = to.unary(Op::round, to.binary(Op::div, id, to.number(codes.scales[0])));
  return to.cast(to.binary(Op::add, steps, to.number(zero)), value.type.dtype);
}

void Step::define(const Value& value, Id id) {
  state_.ids[&value] = is_integer(value.type.dtype) && !to.has_codes(id) ? to.cast(id, value.type.dtype) : id;
}

Id Step::id_of(const Value& value) const {
  if (const auto known = state_.ids.find(&value); known != state_.ids.end()) return known->second;
  const Tensor& tensor = *value.constant();
  if (!is_numeric(tensor.dtype()))
    throw Obstacle(fmt::format("'{}' holds {} elements", value.name, to_string(tensor.dtype())),
                   "export the model with floats, or 8-bit codes");
  return state_.ids[&value] = to.constant(tensor.cast(stored_type(tensor.dtype())));
}

Integers Step::list(std::string_view attribute, size_t operand, Integers absent) const {
  if (auto found = integers(node, attribute, operand, std::move(absent))) return *found;
  throw Obstacle(fmt::format("its {} are computed as it runs", attribute), "export them as constants");
}

double Step::number(size_t operand, double absent) const {
  if (!node.input(operand)) return absent;
  if (const auto found = single_number(*node.inputs[operand])) return *found;
  throw Obstacle(fmt::format("'{}' is computed as it runs", node.inputs[operand]->name),
                 "export it as a constant");
}

const Node* Step::only_reader() const { return only_reader_of(*last_); }

void Step::take_in(const Node& reader) {
  state_.done.insert(&reader);
  last_ = reader.output();
}

// Where saturation does not do a clamp's work, the clamp stands between two Qs of one scale.
void Step::skip_to_quantized_clamp() {
  const Quantization codes = wanted_codes(*last_);
  std::vector<const Node*> chain{only_reader()};
  for (const char* op : {"QuantizeLinear", "DequantizeLinear"}) {
    if (!codes || !chain.back() || !chain.back()->is(op) || codes_of(*chain.back()) != codes) return;
    chain.push_back(only_reader_of(*chain.back()->output()));
  }
  if (activation_of(chain[2]) == Activation::none || wanted_codes(*chain[2]->output()) != codes) return;
  take_in(*chain[0]);
  take_in(*chain[1]);
}

Finish Step::finish(bool in_integers, bool fuses) {
  if (in_integers && fuses) skip_to_quantized_clamp();
  const Activation activation = fuses ? activation_of(only_reader()) : Activation::none;
  if (activation != Activation::none) take_in(*only_reader());
  return {activation, in_integers ? wanted_codes(*last_) : Quantization{}};
}

}  // namespace planish::litert
