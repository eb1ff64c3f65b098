// Slice(f(x)) = f(Slice(x)) where f treats each position along that axis alone. So a transformer's last block
// computes only the token that its head reads.

#include "patterns/operands.h"
#include "patterns/patterns.h"

namespace planish {
namespace {

const Capture whole{"whole"};

struct Narrowing {
  int64_t start = 0;
  int64_t size = 1;
  /// For each operand of the node before, the axis to narrow, if any.
  std::vector<std::optional<int64_t>> axes;
};

// The axis of an operand that lines up with that of the result, unless it is broadcast.
std::optional<int64_t> aligned(const Value& operand, int64_t axis, int64_t rank) {
  const int64_t own = axis - rank + *operand.rank();
  return own >= 0 && operand.size(own) != 1 ? std::optional(own) : std::nullopt;
}

std::optional<int64_t> same_axis_before_reshape(const Shape& before, const Shape& after, int64_t axis) {
  const int64_t outer = element_count({after.begin(), after.begin() + axis});
  for (int64_t own = 0; own < std::ssize(before); ++own) {
    if (before[own] == after[axis] && element_count({before.begin(), before.begin() + own}) == outer)
      return own;
  }
  return std::nullopt;
}

// Empty if the node mixes the positions.
std::vector<std::optional<int64_t>> operand_axes(const Node& node, int64_t axis) {
  const int64_t rank = *node.output()->rank();
  std::vector<std::optional<int64_t>> axes(node.inputs.size());
  const int64_t own_axis = from_front(node.get<int64_t>("axis", -1), rank);
  if (is_elementwise(&node) || (node.is("LayerNormalization") && axis < own_axis) ||
      (node.is("Softmax") && axis != own_axis)) {
    for (size_t operand = 0; operand < axes.size(); ++operand) {
      if (node.inputs[operand]) axes[operand] = aligned(*node.inputs[operand], axis, rank);
    }
    return axes;
  }
  if (node.is("MatMul") && axis == rank - 2 && node.inputs[0]->rank() >= 2 && node.inputs[1]->rank() >= 2)
    axes[0] = aligned(*node.inputs[0], axis, rank);
  if (const auto order = permutation(&node)) axes[0] = (*order)[axis];
  if (node.is("Reshape"))
    axes[0] = same_axis_before_reshape(*shape_of(*node.inputs[0]), *shape_of(*node.output()), axis);
  return !axes.empty() && axes[0] ? axes : decltype(axes){};
}

Verdict check(const Match& match) {
  const Node& root = match.root();
  const Node& before = match.node(whole);
  const auto is_known = [](const Value* value) { return !value || shape_of(*value); };
  // A node that reads a DQ belongs to an integer kernel.
  const auto is_dequantized = [](const Value* value) {
    return value && value->producer && is_quantizer(*value->producer);
  };
  if (before.outputs.size() != 1 || before.inputs.empty() || !is_known(&match[whole]) ||
      !is_known(root.output()) || !std::ranges::all_of(before.inputs, is_known) ||
      is_dequantized(before.inputs[0]) || match.opset() < 13)
    return Verdict::unrelated();
  const auto starts = integers(root, "starts", 1, std::nullopt);
  const auto listed =
      root.is("Gather") ? Integers{root.get<int64_t>("axis", 0)} : integers(root, "axes", 3, Integers{0});
  if (!starts || starts->size() != 1 || !listed || listed->size() != 1 ||
      integers(root, "steps", 4, Integers{1}) != Integers{1})
    return Verdict::unrelated();
  const int64_t axis = from_front(listed->front(), *match[whole].rank());
  const int64_t length = *match[whole].size(axis);
  Narrowing found{std::clamp<int64_t>(from_front(starts->front(), length), 0, length),
                  root.is("Gather") ? 1 : *root.output()->size(axis), operand_axes(before, axis)};
  return found.size > 0 && found.size < length && !found.axes.empty() ? Verdict::accept(std::move(found))
                                                                      : Verdict::unrelated();
}

Values narrow(const Match& match, Rewriter& rewriter) {
  const auto& [start, size, axes] = match.finding<Narrowing>();
  const Node& before = match.node(whole);
  Values inputs = before.inputs;
  for (size_t operand = 0; operand < inputs.size(); ++operand) {
    if (!axes[operand]) continue;
    inputs[operand] =
        rewriter.op("Slice", {inputs[operand], rewriter.integers({start}), rewriter.integers({start + size}),
                              rewriter.integers({*axes[operand]})});
  }
  const Shape shape = *shape_of(*match.root().output());
  const Value* result = before.is("Reshape") ? inputs[0] : rewriter.redo(before, inputs);
  return {shape_of(*result) == shape ? result : rewriter.op("Reshape", {result, rewriter.integers(shape)})};
}

}  // namespace

Pattern compute_only_what_is_read() {
  return Pattern("compute-only-what-is-read", op_among({"Slice", "Gather"}, {any_node().as(whole), rest()}))
      .check(check)
      .replace(narrow);
}

}  // namespace planish
