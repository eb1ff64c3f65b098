#include "graph/symbolic_dims.h"

#include <fmt/format.h>

#include <limits>

#include "graph/shape_values.h"

namespace planish {
namespace {

// "#512<S" is the smaller of 512 and S, such as the length of the first S rows of a table of 512.
constexpr char at_most_mark = '<';

bool is_capped(const Dim& part, const Dim& whole) {
  return !whole.symbol.empty() && part.symbol.find('*') == std::string::npos &&
         part.symbol.ends_with(at_most_mark + whole.symbol);
}

Dims as_dims(const Terms& terms) {
  Dims dims;
  for (const auto& term : terms) dims.push_back(to_dim(term));
  return dims;
}

// Unlike ONNX's own rule, this cancels symbols: [N, 49, 8] to [-1, 8] is [49*N, 8].
std::optional<Dims> reshaped(const Node& node) {
  auto target = operand_elements(node, 1);
  if (!target) return std::nullopt;
  const auto& input = node.inputs[0]->type.dims;
  std::optional<size_t> remainder;
  for (size_t axis = 0; axis < target->size(); ++axis) {
    auto& term = (*target)[axis];
    if (term == Term{0} && node.get<int64_t>("allowzero", 0) == 0) {
      term = input && axis < input->size() ? to_term((*input)[axis]) : std::nullopt;
    } else if (term == Term{-1}) {
      remainder = axis;
      term = Term{1};
    }
  }
  if (remainder) {
    (*target)[*remainder] =
        input ? divide_exactly(product(to_terms(*input)), product(*target)) : std::nullopt;
  }
  return as_dims(*target);
}

std::optional<Dims> flattened(const Node& node) {
  const auto rank = node.inputs[0]->rank();
  auto axis = node.get<int64_t>("axis", 1);
  if (!rank || axis < -*rank || axis > *rank) return std::nullopt;
  const Terms sizes = to_terms(*node.inputs[0]->type.dims);
  const auto middle = sizes.begin() + (axis < 0 ? axis + *rank : axis);
  return as_dims({product({sizes.begin(), middle}), product({middle, sizes.end()})});
}

std::optional<Dims> counted(const Node& range) {
  const auto limit = operand_elements(range, 1);
  if (!limit || operand_elements(range, 0) != Terms{Term{0}} || operand_elements(range, 2) != Terms{Term{1}})
    return std::nullopt;
  return as_dims(*limit);
}

std::optional<Dims> resized(const Node& node) {
  const auto sizes = operand_elements(node, 3);
  if (!sizes || node.find<std::vector<int64_t>>("axes") ||
      node.get<std::string>("keep_aspect_ratio_policy", "stretch") != "stretch") {
    return std::nullopt;
  }
  return as_dims(*sizes);
}

// An axis keeps its size where the stride is 1 and the padding makes up for the kernel.
std::optional<Dims> convolved(const Node& conv) {
  using Integers = std::vector<int64_t>;
  const int64_t axes = conv.inputs[0]->rank().value_or(0) - 2;
  if (axes < 1) return std::nullopt;
  const auto strides = conv.get<Integers>("strides", Integers(axes, 1));
  const auto dilations = conv.get<Integers>("dilations", Integers(axes, 1));
  const auto pads = conv.get<Integers>("pads", Integers(2 * axes));
  if (strides.size() != axes || dilations.size() != axes || pads.size() != 2 * axes) return std::nullopt;
  const bool pads_itself = conv.get<std::string>("auto_pad", "").starts_with("SAME");
  Dims dims(axes + 2);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const auto kernel = conv.inputs[1]->size(axis + 2);
    const bool is_made_up =
        pads_itself || (kernel && pads[axis] + pads[axes + axis] == dilations[axis] * (*kernel - 1));
    if (strides[axis] == 1 && is_made_up) dims[axis + 2] = (*conv.inputs[0]->type.dims)[axis + 2];
  }
  return dims;
}

Dim smaller_of(int64_t size, const Dim& free) {
  if (size <= 0 || free.symbol.empty() || free.symbol.find_first_of({'*', at_most_mark}) != std::string::npos)
    return {};
  return {.symbol = fmt::format("{}{}{}{}", invented_symbol_mark, size, at_most_mark, free.symbol)};
}

Dim part_of(const Dim& whole, const Term& start, const Term& end) {
  constexpr int64_t open_end = std::numeric_limits<int64_t>::max();
  if (start == Term{0})
    return end == Term{open_end} || to_dim(end).same_as(whole) ? whole : smaller_of(whole.size, to_dim(end));
  const bool is_tail = start.is_constant() && start.factor > -open_end && end == Term{open_end};
  return is_tail ? smaller_of(-start.factor, whole) : Dim{};
}

std::optional<Dims> sliced(const Node& node) {
  auto dims = node.inputs[0]->type.dims;
  const auto starts = operand_elements(node, 1);
  const auto ends = operand_elements(node, 2);
  if (!dims || !starts || !ends) return std::nullopt;
  const size_t count = starts->size();
  const auto axes = constant_operand(node, 3);
  const auto steps = node.input(4) ? operand_elements(node, 4) : Terms(count, Term{1});
  if (ends->size() != count || !steps || steps->size() != count ||
      (node.input(3) && (!axes || axes->size() != count)))
    return std::nullopt;
  for (size_t index = 0; index < count; ++index) {
    int64_t axis = axes ? (*axes)[index] : static_cast<int64_t>(index);
    if (axis < 0) axis += std::ssize(*dims);
    if (axis < 0 || axis >= std::ssize(*dims)) return std::nullopt;
    const bool is_known = (*starts)[index] && (*ends)[index] && (*steps)[index] == Term{1};
    (*dims)[axis] = is_known ? part_of((*dims)[axis], *(*starts)[index], *(*ends)[index]) : Dim{};
  }
  return dims;
}

// Where S and the smaller of 512 and S can be broadcast together at all, the result is S.
std::optional<Dims> broadcast(const std::optional<Dims>& a, const std::optional<Dims>& b) {
  if (!a || !b) return std::nullopt;
  if (a->size() < b->size()) return broadcast(b, a);
  Dims dims = *a;
  for (size_t index = 0; index < b->size(); ++index) {
    Dim& dim = dims[dims.size() - b->size() + index];
    const Dim& other = (*b)[index];
    if (dim.size == 1 || is_capped(dim, other)) {
      dim = other;
    } else if (other.size != 1 && !is_capped(other, dim) && !dim.same_as(other)) {
      dim = {};
    }
  }
  return dims;
}

std::optional<Dims> by_own_rule(const Node& node) {
  if (node.is("Reshape")) return reshaped(node);
  if (node.is("Flatten")) return flattened(node);
  if (node.is("Range")) return counted(node);
  if (node.is("Resize")) return resized(node);
  if (node.is("Slice")) return sliced(node);
  if (!node.input(0) || !node.input(1)) return std::nullopt;
  if (node.is("Conv")) return convolved(node);
  if (node.is("Add") || node.is("Sub") || node.is("Mul") || node.is("Div"))
    return broadcast(node.inputs[0]->type.dims, node.inputs[1]->type.dims);
  const auto target = node.is("Expand") ? operand_elements(node, 1) : std::nullopt;
  return target ? broadcast(node.inputs[0]->type.dims, as_dims(*target)) : std::nullopt;
}

}  // namespace

std::optional<Dims> refine_dims(const Node& node, std::optional<Dims> inferred) {
  if (inferred && fixed_shape(*inferred)) return inferred;
  auto own = by_own_rule(node);
  if (!own || !inferred) return own ? own : inferred;
  if (own->size() != inferred->size()) return inferred;
  for (size_t axis = 0; axis < own->size(); ++axis) {
    if (!(*inferred)[axis].is_fixed() && (*own)[axis] != Dim{}) (*inferred)[axis] = (*own)[axis];
  }
  return inferred;
}

}  // namespace planish
