#include "rewrite/matcher.h"

#include <numeric>
#include <span>

namespace planish {
namespace {

using Kind = Expr::Form::Kind;

// What is left to match once the current part has.
class Next {
 public:
  template <typename Callable>
  // NOLINTNEXTLINE(google-explicit-constructor): a reference to a lambda, without std::function's allocation
  Next(const Callable& callable)
      : callable_(&callable),
        call_([](const void* stored) { return (*static_cast<const Callable*>(stored))(); }) {}
  bool operator()() const { return call_(callable_); }

 private:
  const void* callable_;
  bool (*call_)(const void*);
};

// A value in its place as an operand. The reader is null at the root.
struct Operand {
  const Value* value;
  const Node* reader;
};

bool is_commutative(const Node& node) {
  constexpr auto ops =
      std::to_array<std::string_view>({"Add", "Mul", "Sum", "Max", "Min", "Equal", "And", "Or"});
  return node.inputs.size() == 2 && std::ranges::find(ops, node.op) != ops.end();
}

bool is_scalar(const Operand& operand, double number) {
  const Tensor* tensor = operand.value->constant();
  if (!tensor || tensor->size() != 1 || !is_numeric(tensor->dtype())) return false;
  const auto outranks_it = [&](const Value* other) {
    return other && other != operand.value && other->rank() >= tensor->rank();
  };
  return (tensor->rank() == 0 || std::ranges::any_of(operand.reader->inputs, outranks_it)) &&
         is_close(tensor->to_doubles()[0], number, tensor->dtype());
}

class Matcher {
 public:
  Matcher(const Node& root, const std::function<bool(const Node&)>& available)
      : root_(root), available_(available) {}

  const Binding& binding() const { return binding_; }

  bool match(const Expr& expr, const Operand& operand, Next next) {
    const Expr::Form& form = expr.form();
    if (form.kind == Kind::one_of) {
      return std::ranges::any_of(form.operands,
                                 [&](const Expr& choice) { return match(choice, operand, next); });
    }
    if (!operand.value) return form.kind == Kind::absent && next();
    switch (form.kind) {
      case Kind::any:
        return next();
      case Kind::scalar:
        return operand.reader && is_scalar(operand, form.number) && next();
      case Kind::capture:
        return match_capture(form, operand, next);
      case Kind::condition:
        return match(form.operands[0], operand, [&] { return form.condition(*operand.value) && next(); });
      case Kind::op:
        return with_producer(form, operand, [&] { return match_node(form, *operand.value->producer, next); });
      case Kind::regrouped:
        return expand(form, {operand}, 0, next);
      default:
        return false;
    }
  }

 private:
  bool match_capture(const Expr::Form& form, const Operand& operand, Next next) {
    for (const auto& [name, value] : binding_.captures) {
      if (name == form.name) return value == operand.value && match(form.operands[0], operand, next);
    }
    binding_.captures.emplace_back(form.name, operand.value);
    const bool matched = match(form.operands[0], operand, next);
    binding_.captures.pop_back();
    return matched;
  }

  // Goes on with the operand's producer as part of the match, if it is one of the form's operators.
  bool with_producer(const Expr::Form& form, const Operand& operand, Next next) {
    const Node* node = operand.value->producer;
    if (!node || node->graph != root_.graph) return false;
    if (!form.ops.empty() && (node->output() != operand.value ||
                              std::ranges::none_of(form.ops, std::bind_front(&Node::is, node)))) {
      return false;
    }
    if (!available_(*node)) return false;
    binding_.nodes.push_back(node);
    const bool matched = next();
    binding_.nodes.pop_back();
    return matched;
  }

  bool match_node(const Expr::Form& form, const Node& node, Next next) {
    std::span<const Expr> exprs = form.operands;
    if (!exprs.empty() && exprs.back().form().kind == Kind::rest) {
      exprs = exprs.first(exprs.size() - 1);
    } else {
      for (size_t index = exprs.size(); index < node.inputs.size(); ++index) {
        if (node.inputs[index]) return false;
      }
    }
    std::vector<Operand> operands;
    operands.reserve(exprs.size());
    for (size_t index = 0; index < exprs.size(); ++index) operands.push_back({node.input(index), &node});
    if (match_all(exprs, operands, next)) return true;
    if (exprs.size() != 2 || !is_commutative(node)) return false;
    std::swap(operands[0], operands[1]);
    return match_all(exprs, operands, next);
  }

  bool match_all(std::span<const Expr> exprs, std::span<const Operand> operands, Next next) {
    if (exprs.empty()) return next();
    return match(exprs[0], operands[0],
                 [&] { return match_all(exprs.subspan(1), operands.subspan(1), next); });
  }

  // Opens up the leaves from `first` on, in every way that gives as many leaves as the form has operands.
  bool expand(const Expr::Form& form, const std::vector<Operand>& leaves, size_t first, Next next) {
    if (leaves.size() == form.operands.size()) return match_in_any_order(form, leaves, next);
    for (size_t index = first; index < leaves.size(); ++index) {
      const auto open = [&] {
        const Node* node = leaves[index].value->producer;
        std::vector<Operand> opened = leaves;
        opened[index] = {node->inputs[1], node};
        opened.insert(opened.begin() + index, {node->inputs[0], node});
        return expand(form, opened, index, next);
      };
      if (with_producer(form, leaves[index], open)) return true;
    }
    return false;
  }

  bool match_in_any_order(const Expr::Form& form, const std::vector<Operand>& leaves, Next next) {
    std::vector<size_t> order(leaves.size());
    std::iota(order.begin(), order.end(), 0);
    std::vector<Operand> ordered(leaves.size());
    do {
      for (size_t index = 0; index < order.size(); ++index) ordered[index] = leaves[order[index]];
      if (match_all(form.operands, ordered, next)) return true;
    } while (std::ranges::next_permutation(order).found);
    return false;
  }

  const Node& root_;
  const std::function<bool(const Node&)>& available_;
  Binding binding_;
};

}  // namespace

bool for_each_binding(const Expr& expr, const Node& root, const std::function<bool(const Node&)>& available,
                      const std::function<bool(const Binding&)>& accept) {
  const auto result = std::ranges::find_if(root.outputs, std::identity());
  if (result == root.outputs.end()) return false;
  Matcher matcher(root, available);
  // An alternative that is a bare capture fits any value, but matches no node.
  return matcher.match(expr, {*result, nullptr},
                       [&] { return !matcher.binding().nodes.empty() && accept(matcher.binding()); });
}

}  // namespace planish
