// Transposes that meet, directly or across elementwise operators, become one or none.

#include <numeric>
#include <ranges>

#include "patterns/families.h"

namespace planish {
namespace {

const Capture x{"x"};
const Capture inner{"inner"};

Expr transpose(const Expr& input) {
  return op("Transpose", {input}).where([](const Value& value) {
    return permutation(value.producer).has_value();
  });
}

Pattern merge() {
  return Pattern("merge-transposes", transpose(transpose(x).as(inner)))
      .sharing_inner_nodes()
      .check([](const Match& match) {
        const Integers first = *permutation(&match.node(inner));
        Integers order = *permutation(&match.root());
        if (order.size() != first.size()) return Verdict::unrelated();
        for (int64_t& axis : order) axis = first[axis];
        return Verdict::accept(std::move(order));
      })
      .replace([](const Match& match, Rewriter& rewriter) {
        return Values{rewriter.op("Transpose", {&match[x]}, {{"perm", match.finding<Integers>()}})};
      });
}

// PyTorch's attention swaps the last two axes of its keys while the others are flattened into one.
Pattern swap_in_flat_batch() {
  return Pattern("transpose-after-reshape",
                 op("Reshape", {transpose(op("Reshape", {x, any_value()})).as(inner), any_value()}))
      .check([](const Match& match) {
        const Value& result = *match.root().output();
        if (permutation(&match.node(inner)) != Integers{0, 2, 1} || !same_last_sizes(match[inner], result, 2))
          return Verdict::unrelated();
        Dims unswapped = *result.type.dims;
        std::swap(unswapped.end()[-2], unswapped.back());
        auto target = constant_target(match[x], unswapped);
        return target ? Verdict::accept(std::move(*target)) : Verdict::unrelated();
      })
      .replace([](const Match& match, Rewriter& rewriter) {
        const auto& target = match.finding<Integers>();
        Integers order = ascending(target.size());
        std::swap(order.end()[-2], order.back());
        const Value* reshaped = rewriter.op("Reshape", {&match[x], rewriter.integers(target)});
        return Values{rewriter.op("Transpose", {reshaped}, {{"perm", order}})};
      });
}

bool may_carry_transpose(const Value* value) {
  return !value || value->constant() || permutation(value->producer) || is_elementwise(value->producer);
}

// Looks a bounded way ahead, so that time stays linear.
bool leads_to_transpose(const Node& start) {
  constexpr size_t most_nodes = 32;
  std::vector<const Node*> reached{&start};
  for (size_t next = 0; next < reached.size(); ++next) {
    for (const Use& use : reached[next]->output()->uses | std::views::take(most_nodes)) {
      if (use.node->graph != start.graph) continue;
      if (permutation(use.node)) return true;
      if (reached.size() < most_nodes && is_elementwise(use.node) &&
          std::ranges::count(reached, use.node) == 0 &&
          std::ranges::all_of(use.node->inputs, may_carry_transpose)) {
        reached.push_back(use.node);
      }
    }
  }
  return false;
}

// A Transpose that another user keeps alive would be computed twice.
bool can_leave(const Value& transposed) {
  constexpr size_t most_uses = 8;
  return !transposed.is_output() && transposed.uses.size() <= most_uses &&
         std::ranges::all_of(transposed.uses, [](const Use& use) {
           return is_elementwise(use.node) || permutation(use.node);
         });
}

Verdict check_sinking(const Match& match) {
  const Node& node = match.root();
  std::optional<Integers> shared;
  int64_t constant_rank = 0;
  for (const Value* input : node.inputs) {
    if (!input) continue;
    if (input->constant()) {
      constant_rank = std::max(constant_rank, *input->rank());
      continue;
    }
    const auto order = permutation(input->producer);
    if (!order || (shared && shared != order) || input->producer->group || !can_leave(*input))
      return Verdict::unrelated();
    shared = order;
  }
  if (!shared || constant_rank > std::ssize(*shared) || !leads_to_transpose(node))
    return Verdict::unrelated();
  return Verdict::accept(std::move(*shared));
}

// f(Transpose(a), c) = Transpose(f(a, c transposed back))
Values sink(const Match& match, Rewriter& rewriter) {
  const auto& order = match.finding<Integers>();
  const Integers inverse = inverse_of(order);
  Values inputs = match.root().inputs;
  for (const Value*& input : inputs) {
    if (!input) continue;
    if (const Tensor* tensor = input->constant(); !tensor) {
      input = input->producer->inputs[0];
    } else if (tensor->size() != 1) {
      Shape shape = tensor->shape();
      shape.insert(shape.begin(), order.size() - shape.size(), 1);
      input = rewriter.op("Transpose", {rewriter.constant(tensor->reshaped(shape))}, {{"perm", inverse}});
    }
  }
  return {rewriter.op("Transpose", {rewriter.redo(match.root(), inputs)}, {{"perm", order}})};
}

}  // namespace

Integers ascending(size_t count) {
  Integers axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Integers inverse_of(const Integers& order) {
  Integers inverse(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

bool is_elementwise(const Node* node) {
  return node && !node->group &&
         is_any(*node,
                {"Abs",           "Add",     "And",         "Cast",      "Ceil",      "Celu",  "Clip",
                 "Cos",           "Div",     "Elu",         "Equal",     "Erf",       "Exp",   "Floor",
                 "Gelu",          "Greater", "HardSigmoid", "HardSwish", "LeakyRelu", "Less",  "Log",
                 "Max",           "Min",     "Mish",        "Mul",       "Neg",       "Not",   "Or",
                 "Pow",           "PRelu",   "Reciprocal",  "Relu",      "Round",     "Selu",  "Sigmoid",
                 "Sign",          "Sin",     "Softplus",    "Softsign",  "Sqrt",      "Sub",   "Sum",
                 "Tanh",          "Where",   "Xor",         "Mean",      "Mod",       "IsNaN", "LessOrEqual",
                 "GreaterOrEqual"});
}

std::optional<Integers> permutation(const Node* node) {
  if (!node || !node->is("Transpose")) return std::nullopt;
  if (const auto* order = node->find<Integers>("perm"))
    return std::ranges::is_permutation(*order, ascending(order->size())) ? std::optional(*order)
                                                                         : std::nullopt;
  if (!node->inputs[0]->rank()) return std::nullopt;
  Integers reversed = ascending(*node->inputs[0]->rank());
  std::ranges::reverse(reversed);
  return reversed;
}

Patterns transpose_patterns() {
  const Expr elementwise =
      any_node().where([](const Value& value) { return is_elementwise(value.producer); });
  return {merge(), swap_in_flat_batch(),
          Pattern("sink-transpose", elementwise).check(check_sinking).replace(sink)};
}

}  // namespace planish
