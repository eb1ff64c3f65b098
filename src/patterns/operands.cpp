#include "patterns/operands.h"

namespace planish {

bool is_any(const Node& node, std::initializer_list<std::string_view> onnx_ops) {
  return std::ranges::any_of(onnx_ops, std::bind_front(&Node::is, &node));
}

bool is_random(const Node& node) {
  if (node.is("Dropout")) return node.input(2) && single_number(*node.input(2)) != 0;
  return is_any(node, {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
                       "Multinomial", "Bernoulli"});
}

bool is_quantizer(const Node& node) {
  return is_any(node, {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"});
}

std::optional<Integers> integers(const Node& node, std::string_view attribute, size_t operand,
                                 std::optional<Integers> absent) {
  if (const auto* listed = node.find<Integers>(attribute)) return *listed;
  if (!node.input(operand)) return absent;
  const Tensor* tensor = node.constant_input(operand);
  if (!tensor || !is_integer(tensor->dtype())) return std::nullopt;
  return tensor->to_int64s();
}

std::optional<double> single_number(const Value& value) {
  const Tensor* tensor = value.constant();
  if (!tensor || tensor->size() != 1 || !is_numeric(tensor->dtype())) return std::nullopt;
  return tensor->to_doubles()[0];
}

Expr any_number() {
  return any_value().where([](const Value& value) { return single_number(value).has_value(); });
}

Expr filled_with(double number) {
  return any_value().where([number](const Value& value) {
    const Tensor* tensor = value.constant();
    if (!tensor || tensor->size() == 0 || !is_numeric(tensor->dtype())) return false;
    // The first element settles it for nearly every weight, without converting the others.
    return tensor->reshaped({tensor->size()}).rows(0, 1).to_doubles()[0] == number &&
           std::ranges::count(tensor->to_doubles(), number) == tensor->size();
  });
}

bool keeps_rank(const Value& result) {
  const Values& operands = result.producer->inputs;
  const size_t side = single_number(*operands[1]) ? 1 : 0;
  return !operands[1 - side]->constant() && broadcasts_into(*operands[side], *operands[1 - side]);
}

double number_operand(const Node& node) {
  return *single_number(*node.inputs[node.constant_input(1) ? 1 : 0]);
}

Expr rescaled(const Expr& input) { return op_among({"Mul", "Div"}, {input, any_number()}).where(keeps_rank); }

double scale_factor(const Node& node) {
  return node.is("Div") ? 1 / number_operand(node) : number_operand(node);
}

Expr reciprocal(const Expr& input) {
  return one_of({op("Reciprocal", {input}), op("Div", {scalar(1), input}), op("Pow", {input, scalar(-1)})});
}

std::optional<Shape> shape_of(const Value& value) {
  return value.type.dims ? fixed_shape(*value.type.dims) : std::nullopt;
}

bool same_shape(const Value& a, const Value& b) {
  return a.type.dims && b.type.dims && std::ranges::equal(*a.type.dims, *b.type.dims, &Dim::same_as);
}

bool broadcasts_into(const Value& operand, const Value& target) {
  if (operand.rank() == 0) return true;
  if (!operand.rank() || operand.rank() > target.rank()) return false;
  const Dims& dims = *operand.type.dims;
  return std::equal(dims.rbegin(), dims.rend(), target.type.dims->rbegin(),
                    [](const Dim& dim, const Dim& wanted) { return dim.size == 1 || dim.same_as(wanted); });
}

bool same_last_sizes(const Value& a, const Value& b, int64_t count) {
  return a.rank() >= count && b.rank() >= count &&
         std::equal(a.type.dims->end() - count, a.type.dims->end(), b.type.dims->end() - count,
                    std::mem_fn(&Dim::same_as));
}

bool holds_floats(const Value& value) { return is_float(value.type.dtype); }

Pattern::Replace by(const Capture& capture) {
  return [capture](const Match& match, Rewriter&) { return Values{&match[capture]}; };
}

}  // namespace planish
