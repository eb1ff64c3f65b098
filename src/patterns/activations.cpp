// Activations that were spelled out in arithmetic become the operators that runtimes have kernels for.

#include <cmath>
#include <limits>
#include <numbers>

#include "patterns/families.h"
#include "patterns/layers.h"

namespace planish {
namespace {

const Capture x{"x"};
const Capture inner{"inner"};
const Capture clamped{"clamped"};
const Capture offset{"offset"};

// The product of `factors` and a number, which may be written as a division at any point.
Expr times(const std::vector<Expr>& factors, double number) {
  std::vector<Expr> with_number = factors;
  with_number.push_back(scalar(number));
  std::vector spellings{product(with_number), op("Div", {product(factors), scalar(1 / number)})};
  for (size_t index = 0; factors.size() > 1 && index < factors.size(); ++index) {
    std::vector<Expr> divided = factors;
    divided[index] = op("Div", {factors[index], scalar(1 / number)});
    spellings.push_back(product(divided));
  }
  return one_of(spellings);
}

Expr plus(const Expr& input, double number) { return op("Add", {input, scalar(number)}); }

Pattern recomposition(std::string name, const Expr& expr, const std::string& onnx_op, int64_t opset,
                      Attributes attributes = {}) {
  return Pattern(std::move(name), expr)
      .check([=](const Match& match) { return can_recompose(match, match[x], onnx_op, opset); })
      .replace([=, attributes = std::move(attributes)](const Match& match, Rewriter& rewriter) {
        return Values{rewriter.op(onnx_op, {&match[x]}, attributes)};
      });
}

// x * (1 + curve) / 2
Expr gelu(const Expr& curve) {
  return one_of({times({x, plus(curve, 1)}, 0.5), op("Mul", {x, plus(times({curve}, 0.5), 0.5)})});
}

Expr erf_curve() { return op("Erf", {times({x}, 1 / std::numbers::sqrt2)}); }

// tanh(sqrt(2 / pi) * (x + 0.044715 x^3))
Expr tanh_curve() {
  constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double bend = 0.044715;
  const Expr square = op("Pow", {x, scalar(2)});
  const auto squared = [&](double number) {
    return one_of({times({square}, number), times({x, x}, number)});
  };
  const auto cubed = [&](double number) {
    return one_of(
        {times({op("Pow", {x, scalar(3)})}, number), times({x, square}, number), times({x, x, x}, number)});
  };
  return op("Tanh",
            {one_of({times({op("Add", {x, cubed(bend)})}, slope), times({x, plus(squared(bend), 1)}, slope),
                     op("Add", {times({x}, slope), cubed(slope * bend)}),
                     op("Mul", {x, plus(squared(slope * bend), slope)})})});
}

// 1 + exp(-x)
Expr logistic_divisor() { return plus(op("Exp", {one_of({op("Neg", {x}), times({x}, -1)})}), 1); }

Pattern silu_spellings() {
  return Pattern("recompose-silu", one_of({op("Div", {x, logistic_divisor()}), op("Swish", {x})}))
      .replace([](const Match& match, Rewriter& rewriter) {
        const Value* gate = &match[x];
        if (const auto alpha = match.root().get<float>("alpha", 1); alpha != 1)
          gate = rewriter.op("Mul", {gate, rewriter.scalar(alpha, gate->type.dtype)});
        return Values{rewriter.op("Mul", {&match[x], rewriter.op("Sigmoid", {gate})})};
      });
}

// clip(alpha x + beta, 0, 1), where the scale may be applied before the offset, after it, or after the clip.
Expr hard_sigmoid() {
  const Expr shifted = op("Add", {optionally(rescaled, x), any_number().as(offset)}).where(keeps_rank);
  return optionally(rescaled, clamp(optionally(rescaled, shifted)).as(clamped));
}

Verdict check_hard_sigmoid(const Match& match) {
  double alpha = 1;
  double beta = 0;
  std::optional<double> top;
  for (const Node* node : match.nodes()) {
    if (node->is("Add")) {
      beta = *single_number(match[offset]);
    } else if (const auto bounds = clamp_bounds(*node)) {
      if (bounds->low != 0) return Verdict::unrelated();
      top = bounds->high;
    } else {
      const double factor = scale_factor(*node);
      alpha *= factor;
      beta *= factor;
      if (top) *top *= factor;
    }
  }
  // A scale such as 0.16667 leaves the top a little off, and is compared as the number that it stands for.
  const double high = clamp_bounds(match.node(clamped))->high;
  if (high <= 0 || !std::isfinite(high * alpha * beta) ||
      !is_close(*top / high, 1 / high, match[x].type.dtype))
    return Verdict::unrelated();
  Verdict verdict = can_recompose(match, match[x], "HardSigmoid", 6);
  verdict.finding = Attributes{{"alpha", static_cast<float>(alpha)}, {"beta", static_cast<float>(beta)}};
  return verdict;
}

// x * clip(x + 3, 0, 6) / 6
Expr hard_swish() {
  const Expr relu6 = clamp(plus(x, 3)).where([](const Value& value) {
    return clamp_bounds(*value.producer) == Bounds{0, 6};
  });
  const Expr gate = op("HardSigmoid", {x}).where([](const Value& value) {
    return is_close(value.producer->get<float>("alpha", 0.2F), 1.0 / 6, value.type.dtype) &&
           is_close(value.producer->get<float>("beta", 0.5F), 0.5, value.type.dtype);
  });
  return one_of({op("Mul", {x, gate}), times({x, relu6}, 1.0 / 6)});
}

Expr limited(const Expr& input) {
  return one_of({clamp(input), op_among({"Min", "Max"}, {input, any_number()}).where(keeps_rank)});
}

Bounds limits_of(const Node& node) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (const auto bounds = clamp_bounds(node)) return *bounds;
  const double number = number_operand(node);
  return node.is("Max") ? Bounds{number, infinity} : Bounds{-infinity, number};
}

Verdict check_limits(const Match& match) {
  const Bounds a = limits_of(match.node(inner));
  const Bounds b = limits_of(match.root());
  // Written so that a NaN fails it.
  const bool overlap = a.low <= a.high && b.low <= b.high && a.low <= b.high && b.low <= a.high;
  if (!overlap) return Verdict::unrelated();
  Verdict verdict = can_recompose(match, match[x], "Clip", 6);
  verdict.finding = Bounds{std::max(a.low, b.low), std::min(a.high, b.high)};
  return verdict;
}

Values clip(const Match& match, Rewriter& rewriter) {
  const auto [low, high] = match.finding<Bounds>();
  const DType dtype = match[x].type.dtype;
  if (low == 0 && std::isinf(high)) return {rewriter.op("Relu", {&match[x]})};
  if (match.opset() < 11)
    return {rewriter.op("Clip", {&match[x]},
                        {{"min", static_cast<float>(low)}, {"max", static_cast<float>(high)}})};
  return {rewriter.op("Clip", {&match[x], rewriter.scalar(low, dtype), rewriter.scalar(high, dtype)})};
}

}  // namespace

Patterns activation_patterns() {
  return {
      recomposition("recompose-gelu", gelu(erf_curve()), "Gelu", 20),
      recomposition("recompose-tanh-gelu", gelu(tanh_curve()), "Gelu", 20, {{"approximate", "tanh"}}),
      recomposition("recompose-sigmoid", reciprocal(logistic_divisor()), "Sigmoid", 6),
      silu_spellings(),
      recomposition("recompose-hard-swish", hard_swish(), "HardSwish", 14),
      Pattern("recompose-hard-sigmoid", hard_sigmoid())
          .check(check_hard_sigmoid)
          .replace([](const Match& match, Rewriter& rewriter) {
            return Values{rewriter.op("HardSigmoid", {&match[x]}, match.finding<Attributes>())};
          }),
      Pattern("recompose-clip", limited(limited(x).as(inner))).check(check_limits).replace(clip),
  };
}

}  // namespace planish
