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

bool holds_floats(const Value& value) { return is_float(value.type.dtype); }

Pattern::Replace by(const Capture& capture) {
  return [capture](const Match& match, Rewriter&) { return Values{&match[capture]}; };
}

Pattern::Replace by(std::string onnx_op, const Capture& capture, Attributes attributes) {
  return [onnx_op = std::move(onnx_op), capture, attributes = std::move(attributes)](const Match& match,
                                                                                     Rewriter& rewriter) {
    return Values{rewriter.op(onnx_op, {&match[capture]}, attributes)};
  };
}

Verdict needs_opset(const Match& match, std::string_view onnx_op, int64_t opset) {
  if (match.opset() >= opset) return Verdict::accept();
  return Verdict::refuse(Why::opset_too_old, "{} needs opset {}, found {}", onnx_op, opset, match.opset());
}

}  // namespace planish
