#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"

// The matcher's vocabulary. An expression describes a value by how it is computed.

namespace planish {

class Capture;

class Expr {
 public:
  struct Form;

  explicit Expr(Form form);

  /// Also binds the value to `capture`. A capture that occurs twice matches the same value twice.
  Expr as(const Capture& capture) const;
  /// Matches only where `condition` holds. A miss is silent; near misses belong in the pattern's check.
  Expr where(std::function<bool(const Value&)> condition) const;

  const Form& form() const { return *form_; }

 private:
  std::shared_ptr<const Form> form_;
};

/// Matches any value, and names it for the check and the replacement.
class Capture : public Expr {
 public:
  explicit Capture(std::string name);
  const std::string& name() const;
};

struct Expr::Form {
  enum class Kind { any, absent, rest, capture, condition, scalar, op, one_of, regrouped };

  Kind kind;
  std::vector<Expr> operands;
  std::vector<std::string> ops;
  std::string name;
  std::function<bool(const Value&)> condition;
  double number = 0;
};

Expr any_value();
Expr constant();

/// A constant with one element, which does not raise the rank of the node that reads it.
/// Numbers such as 0.5 and 3 must match exactly; ones such as sqrt 2 may be rounded as people write them.
Expr scalar(double number);

/// An optional operand that may be left out, in which case its captures stay unbound.
Expr optional_operand(const Expr& operand);

/// As the last operand: any further ones, or none.
Expr rest();

/// The first result of one of ONNX's operators. The two operands of a commutative one match in either order.
Expr op(const std::string& name, std::vector<Expr> operands);
Expr op_among(std::vector<std::string> names, std::vector<Expr> operands);

/// As a whole pattern: every node, whatever its domain.
Expr any_node();

/// Tried in order, so put the longest first.
Expr one_of(std::vector<Expr> alternatives);

/// `wrap(inner)`, or else `inner` alone.
Expr optionally(const std::function<Expr(const Expr&)>& wrap, const Expr& inner);

/// A tree of Mul or of Add nodes over these operands, in any order and grouping.
Expr product(std::vector<Expr> factors);
Expr sum(std::vector<Expr> addends);

/// The one policy for comparing a constant in a model with the number that a pattern expects.
bool is_close(double found, double expected, DType dtype);

}  // namespace planish
