#include "targets/litert/step.h"

#include "patterns/layers.h"

namespace planish::litert {
Activation activation_of(const Node* node) {
  const auto bounds = node ? clamp_bounds(*node) : std::nullopt;
  if (!bounds || !holds_floats(*node->output())) return Activation::none;
  if (bounds->low == 0 && bounds->high >= std::numeric_limits<float>::max()) return Activation::relu;
  if (bounds == Bounds{0, 6}) return Activation::relu6;
  return bounds == Bounds{-1, 1} ? Activation::relu_1_to_1 : Activation::none;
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

const Node* Step::only_reader() const {
  return last_->uses.size() == 1 && !last_->is_output() ? last_->uses[0].node : nullptr;
}

void Step::take_in(const Node& reader) {
  state_.done.insert(&reader);
  last_ = reader.output();
}

Finish Step::finish(bool in_integers, bool fuses) {
  const Activation activation = fuses ? activation_of(only_reader()) : Activation::none;
  if (activation != Activation::none) take_in(*only_reader());
  return {activation, in_integers ? wanted_codes(*last_) : Quantization{}};
}

}  // namespace planish::litert
