// Of a chain of operators that leave the elements in their order, only the last shape matters.

#include "graph/shapes.h"
#include "patterns/families.h"
#include "patterns/layers.h"

namespace planish {
namespace {

const Capture x{"x"};

bool moves_only_unit_axes(const Value& transposed) {
  auto order = permutation(transposed.producer);
  if (!order) return false;
  std::erase_if(*order, [&](int64_t axis) { return transposed.producer->inputs[0]->size(axis) == 1; });
  return std::ranges::is_sorted(*order);
}

Expr reshaping(const Expr& input) {
  return one_of({op_among({"Reshape", "Flatten", "Squeeze", "Unsqueeze"}, {input, rest()}),
                 op("Transpose", {input}).where(moves_only_unit_axes)});
}

// A 0 in a target copies a size from the input.
bool ignores_input_shape(const Node& node) {
  if (!node.is("Reshape")) return false;
  if (node.get<int64_t>("allowzero", 0) != 0) return true;
  const auto sizes = known_elements(*node.inputs[1]);
  return sizes && std::ranges::all_of(*sizes, [](const std::optional<Term>& size) {
           return size && size->factor != 0 && size->follows_from_inputs();
         });
}

Pattern merge() {
  return Pattern("merge-reshapes", reshaping(reshaping(x)))
      .sharing_inner_nodes()
      .check([](const Match& match) {
        const auto target = constant_target(match[x], match.root().output()->type.dims);
        return target || ignores_input_shape(match.root()) ? Verdict::accept(target) : Verdict::unrelated();
      })
      .replace([](const Match& match, Rewriter& rewriter) {
        const auto& target = match.finding<std::optional<Integers>>();
        if (!target) return Values{rewriter.redo(match.root(), {&match[x], match.root().inputs[1]})};
        return Values{rewriter.op("Reshape", {&match[x], rewriter.integers(*target)})};
      });
}

// Softmax worked on a matrix before opset 13, so ONNX's converter flattens around it whatever its axis.
Pattern softmax_in_place() {
  const Capture flat{"flat"};
  const Expr softmax = op_among({"Softmax", "LogSoftmax"}, {reshaping(x)}).where(is_over_last_axis).as(flat);
  return Pattern("softmax-after-reshape", reshaping(softmax))
      .check([=](const Match& match) {
        const Value& result = *match.root().output();
        auto target = constant_target(match[x], result.type.dims);
        const bool keeps_rows = match.opset() >= 13 && same_last_sizes(match[flat], result, 1);
        return target && keeps_rows ? Verdict::accept(std::move(*target)) : Verdict::unrelated();
      })
      .replace([=](const Match& match, Rewriter& rewriter) {
        const Value* reshaped =
            rewriter.op("Reshape", {&match[x], rewriter.integers(match.finding<Integers>())});
        return Values{rewriter.redo(match.node(flat), {reshaped}, {{"axis", int64_t{-1}}})};
      });
}

}  // namespace

Patterns reshape_patterns() { return {merge(), softmax_in_place()}; }

}  // namespace planish
