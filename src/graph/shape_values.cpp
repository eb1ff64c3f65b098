#include "graph/shape_values.h"

#include <functional>
#include <utility>

#include "graph/shapes.h"

namespace planish {
namespace {

constexpr int64_t most_elements = 64;

using MaybeTerm = std::optional<Term>;

// The number of elements, if the value is one whose elements are followed.
std::optional<int64_t> followed_size(const Value& value) {
  const DType dtype = value.type.dtype;
  if (dtype != DType::int64 && dtype != DType::int32 && dtype != DType::boolean) return std::nullopt;
  if (value.rank() == 0) return 1;
  if (value.rank() != 1 || !value.size(0) || *value.size(0) > most_elements) return std::nullopt;
  return value.size(0);
}

// Elements [start, end), with negative positions counted from the end.
Terms part(const Terms& terms, int64_t start, int64_t end) {
  const auto position = [size = std::ssize(terms)](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  };
  return {terms.begin() + position(start), terms.begin() + std::max(position(start), position(end))};
}

std::optional<Terms> infer_gather(const Node& node) {
  const auto data = operand_elements(node, 0);
  const auto indices = constant_operand(node, 1);
  if (!data || !indices) return std::nullopt;
  Terms result;
  const int64_t size = std::ssize(*data);
  for (const int64_t index : *indices) {
    if (index < -size || index >= size) return std::nullopt;
    result.push_back((*data)[index < 0 ? index + size : index]);
  }
  return result;
}

std::optional<Terms> infer_slice(const Node& node) {
  const auto data = operand_elements(node, 0);
  const auto starts = constant_operand(node, 1);
  const auto ends = constant_operand(node, 2);
  if (!data || !starts || !ends || starts->size() != 1 || ends->size() != 1) return std::nullopt;
  if (node.input(4) && constant_operand(node, 4) != std::vector<int64_t>{1}) return std::nullopt;
  return part(*data, starts->front(), ends->front());
}

std::optional<Terms> infer_concat(const Node& node) {
  Terms result;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const auto terms = operand_elements(node, index);
    if (!terms) return std::nullopt;
    result.insert(result.end(), terms->begin(), terms->end());
  }
  return result;
}

MaybeTerm divide(const MaybeTerm& a, const MaybeTerm& b) {
  if (a && b && a->is_constant() && b->is_constant() && b->factor > 0) return Term{a->factor / b->factor};
  return divide_exactly(a, b);
}

MaybeTerm equal(const MaybeTerm& a, const MaybeTerm& b) {
  if (!a || !b) return std::nullopt;
  if (a == b) return Term{1};
  const auto differs = [](const Term& constant, const Term& other) {
    // A size is never negative.
    return constant.is_constant() && (other.is_constant() || (constant.factor < 0 && other.factor > 0));
  };
  return differs(*a, *b) || differs(*b, *a) ? MaybeTerm(Term{0}) : std::nullopt;
}

// `at` holds one element of each input.
MaybeTerm infer_element(const Node& node, const Terms& at) {
  if (node.is("Add")) return add(at[0], at[1]);
  if (node.is("Sub")) return add(at[0], multiply(at[1], Term{-1}));
  if (node.is("Mul")) return multiply(at[0], at[1]);
  if (node.is("Div")) return divide(at[0], at[1]);
  if (node.is("Equal")) return equal(at[0], at[1]);
  if (!at[0] || !at[0]->is_constant()) return std::nullopt;
  return at[at[0]->factor != 0 ? 1 : 2];
}

std::optional<Terms> infer_elementwise(const Node& node, int64_t size) {
  if (node.inputs.size() != (node.is("Where") ? 3 : 2)) return std::nullopt;
  std::vector<Terms> columns(size);
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const auto terms = operand_elements(node, index);
    if (!terms || (terms->size() != 1 && terms->size() != size)) return std::nullopt;
    for (int64_t at = 0; at < size; ++at) columns[at].push_back((*terms)[terms->size() == 1 ? 0 : at]);
  }
  Terms result;
  for (const Terms& column : columns) result.push_back(infer_element(node, column));
  return result;
}

std::optional<Terms> infer_by_operator(const Node& node, int64_t size) {
  const auto is_any = [&](std::initializer_list<std::string_view> ops) {
    return std::ranges::any_of(ops, std::bind_front(&Node::is, &node));
  };
  if (is_any({"Shape", "Size"})) {
    const auto& dims = node.inputs[0]->type.dims;
    if (!dims) return std::nullopt;
    if (node.is("Size")) return Terms{product(to_terms(*dims))};
    return part(to_terms(*dims), node.get<int64_t>("start", 0), node.get<int64_t>("end", std::ssize(*dims)));
  }
  if (is_any({"Identity", "Reshape", "Squeeze", "Unsqueeze"})) return operand_elements(node, 0);
  if (node.is("Cast") && node.output()->type.dtype != DType::boolean) return operand_elements(node, 0);
  if (node.is("Gather")) return infer_gather(node);
  if (node.is("Slice")) return infer_slice(node);
  if (node.is("Concat")) return infer_concat(node);
  if (is_any({"Add", "Sub", "Mul", "Div", "Equal", "Where"})) return infer_elementwise(node, size);
  return std::nullopt;
}

}  // namespace

std::optional<Terms> known_elements(const Value& value) {
  const auto size = followed_size(value);
  if (!size) return std::nullopt;
  if (!value.constant()) return value.elements.value_or(Terms(*size));
  Terms terms;
  for (const int64_t element : value.constant()->to_int64s()) terms.emplace_back(Term{element});
  return terms;
}

std::optional<Terms> infer_elements(const Node& node) {
  const auto size = followed_size(*node.output());
  if (!size || !node.input(0)) return std::nullopt;
  auto terms = infer_by_operator(node, *size);
  if (!terms || terms->size() != *size) return std::nullopt;
  if (node.output()->type.dtype == DType::int32) {
    for (MaybeTerm& term : *terms) {
      if (term && !std::in_range<int32_t>(term->factor)) term.reset();
    }
  }
  return terms;
}

std::optional<Terms> operand_elements(const Node& node, size_t index) {
  return node.input(index) ? known_elements(*node.input(index)) : std::nullopt;
}

std::optional<std::vector<int64_t>> constant_operand(const Node& node, size_t index) {
  const auto terms = operand_elements(node, index);
  return terms ? to_constants(*terms) : std::nullopt;
}

}  // namespace planish
