#include "rewrite/expr.h"

#include <cmath>

namespace planish {

using Kind = Expr::Form::Kind;

Expr::Expr(Form form) : form_(std::make_shared<const Form>(std::move(form))) {}

Expr Expr::as(const Capture& capture) const {
  return Expr({.kind = Kind::capture, .operands = {*this}, .name = capture.name()});
}

Expr Expr::where(std::function<bool(const Value&)> condition) const {
  return Expr({.kind = Kind::condition, .operands = {*this}, .condition = std::move(condition)});
}

Capture::Capture(std::string name)
    : Expr({.kind = Kind::capture, .operands = {any_value()}, .name = std::move(name)}) {}

const std::string& Capture::name() const { return form().name; }

Expr any_value() { return Expr({.kind = Kind::any}); }

Expr constant() {
  return any_value().where([](const Value& value) { return value.constant() != nullptr; });
}

Expr scalar(double number) { return Expr({.kind = Kind::scalar, .number = number}); }

Expr optional_operand(const Expr& operand) { return one_of({operand, Expr({.kind = Kind::absent})}); }

Expr rest() { return Expr({.kind = Kind::rest}); }

Expr op(const std::string& name, std::vector<Expr> operands) { return op_among({name}, std::move(operands)); }

Expr op_among(std::vector<std::string> names, std::vector<Expr> operands) {
  return Expr({.kind = Kind::op, .operands = std::move(operands), .ops = std::move(names)});
}

Expr any_node() { return op_among({}, {rest()}); }

Expr one_of(std::vector<Expr> alternatives) {
  return Expr({.kind = Kind::one_of, .operands = std::move(alternatives)});
}

Expr optionally(const std::function<Expr(const Expr&)>& wrap, const Expr& inner) {
  return one_of({wrap(inner), inner});
}

Expr product(std::vector<Expr> factors) {
  return Expr({.kind = Kind::regrouped, .operands = std::move(factors), .ops = {"Mul"}});
}

Expr sum(std::vector<Expr> addends) {
  return Expr({.kind = Kind::regrouped, .operands = std::move(addends), .ops = {"Add"}});
}

bool is_close(double found, double expected, DType dtype) {
  const bool exact_in_every_type = std::fmod(expected * 16, 1) == 0;
  if (exact_in_every_type || !is_float(dtype)) return found == expected;
  // Five digits, as in 1.4142, or else the type's own precision.
  const double tolerance = dtype == DType::bfloat16 ? 0x1p-8 : dtype == DType::float16 ? 0x1p-10 : 5e-5;
  return std::abs(found - expected) <= tolerance * std::abs(expected);
}

}  // namespace planish
