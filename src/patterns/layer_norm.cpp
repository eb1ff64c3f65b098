// (x - mean) / sqrt(variance + epsilon) * gain + bias, over the last axes, becomes LayerNormalization.
// The quotient is recomposed first, with a scale of ones; the gain and bias that follow then move in.

#include <fmt/ranges.h>

#include <numeric>

#include "patterns/families.h"

namespace planish {
namespace {

const Capture x{"x"};
const Capture mean{"mean"};
const Capture epsilon{"epsilon"};
const Capture gain{"gain"};
const Capture bias{"bias"};
const Capture norm{"norm"};

Expr average(const Expr& input) { return op("ReduceMean", {input, rest()}); }

Expr squared(const Expr& input) { return one_of({op("Pow", {input, scalar(2)}), op("Mul", {input, input})}); }

Expr spelled_out() {
  const Expr x_mean = average(x).as(mean);
  const Expr centered = op("Sub", {x, x_mean});
  const Expr variance =
      one_of({average(squared(centered)), op("Sub", {average(squared(x)), squared(x_mean)})});
  const Expr padded = op("Add", {variance, any_number().as(epsilon)}).where(keeps_rank);
  const Expr deviation = one_of({op("Sqrt", {padded}), op("Pow", {padded, scalar(0.5)})});
  const Expr inverse = one_of({reciprocal(deviation), op("Pow", {padded, scalar(-0.5)})});
  const auto scaled = [](const Expr& input) { return op("Mul", {input, constant().as(gain)}); };

  // TensorFlow writes x * factor + (bias - mean * factor).
  const Capture factor{"factor"};
  const Expr shift = one_of({op("Sub", {constant().as(bias), op("Mul", {x_mean, factor})}),
                             op("Mul", {op("Neg", {x_mean}), factor})});
  return one_of({op("Div", {optionally(scaled, centered), deviation}),
                 op("Mul", {optionally(scaled, centered), inverse}), op("Mul", {centered, scaled(inverse)}),
                 op("Add", {op("Mul", {x, optionally(scaled, inverse).as(factor)}), shift})});
}

// Counted from the end and sorted. Empty unless the result keeps them.
std::optional<Integers> reduced_axes(const Node& reduction, int64_t rank) {
  auto axes = integers(reduction, "axes", 1);
  if (!axes || axes->empty() || reduction.get<int64_t>("keepdims", 1) == 0) return std::nullopt;
  for (int64_t& axis : *axes) axis = from_front(axis, rank) - rank;
  std::ranges::sort(*axes);
  return axes;
}

// Whether a parameter has one number for each normalized element, or one for them all.
bool fits(const Value& parameter, const Shape& normalized, int64_t rank) {
  const Shape& shape = parameter.constant()->shape();
  return parameter.rank() <= rank &&
         (parameter.constant()->size() == 1 ||
          (parameter.constant()->size() == element_count(normalized) && shape.size() >= normalized.size() &&
           std::equal(normalized.rbegin(), normalized.rend(), shape.rbegin())));
}

const Value* filled(Rewriter& rewriter, const Shape& shape, double number, DType dtype) {
  return rewriter.constant(Tensor::from(shape, std::vector(element_count(shape), number)).cast(dtype));
}

const Value* as_parameter(Rewriter& rewriter, const Value& value, const Shape& shape) {
  if (value.constant()->shape() == shape) return &value;
  if (const auto number = single_number(value)) return filled(rewriter, shape, *number, value.type.dtype);
  return rewriter.constant(value.constant()->reshaped(shape), value);
}

Verdict check_spelled_out(const Match& match) {
  const Value& input = match[x];
  if (!input.rank()) return Verdict::refuse(Why::unknown_shape, "the rank of '{}' is not known", input.name);
  const int64_t rank = *input.rank();
  const auto axes = reduced_axes(match.node(mean), rank);
  for (const Node* node : match.nodes()) {
    if (node->is("ReduceMean") && (!axes || reduced_axes(*node, rank) != axes)) return Verdict::unrelated();
  }
  Integers last(axes->size());
  std::iota(last.begin(), last.end(), -std::ssize(last));
  if (*axes != last) {
    return Verdict::refuse(Why::unsupported_attribute,
                           "it normalizes axes {}, and LayerNormalization the last ones", *axes);
  }
  Shape shape;
  for (const int64_t axis : last) {
    if (!input.size(axis))
      return Verdict::refuse(Why::unknown_shape, "axis {} of '{}' has no fixed size", axis, input.name);
    shape.push_back(*input.size(axis));
  }
  for (const Value* parameter : {match.find(gain), match.find(bias)}) {
    if (parameter && !fits(*parameter, shape, rank)) return Verdict::unrelated();
  }
  if (element_count(shape) == 0) return Verdict::unrelated();
  Verdict verdict = can_recompose(match, input, "LayerNormalization", 17);
  verdict.finding = std::move(shape);
  return verdict;
}

Values recompose(const Match& match, Rewriter& rewriter) {
  const auto& shape = match.finding<Shape>();
  Values inputs{&match[x], match.has(gain) ? as_parameter(rewriter, match[gain], shape)
                                           : filled(rewriter, shape, 1, match[x].type.dtype)};
  if (match.has(bias)) inputs.push_back(as_parameter(rewriter, match[bias], shape));
  return {rewriter.op(
      "LayerNormalization", inputs,
      {{"axis", -std::ssize(shape)}, {"epsilon", static_cast<float>(*single_number(match[epsilon]))}})};
}

Pattern absorb_parameter() {
  const Capture scale{"scale"};
  const Capture parameter{"parameter"};
  const auto bare = [&](const Expr& held) { return op("LayerNormalization", {x, held.as(scale)}).as(norm); };
  return Pattern("layer-norm-parameter", one_of({op("Mul", {bare(filled_with(1)), constant().as(parameter)}),
                                                 op("Add", {bare(constant()), constant().as(parameter)})}))
      .check([=](const Match& match) {
        const Shape& shape = match.constant(scale).shape();
        const int64_t rank = match[x].rank().value_or(0);
        // The scale may itself be broadcast, in a way that a runtime need not allow of a bias.
        const auto axis = from_front(match.node(norm).get<int64_t>("axis", -1), rank);
        return Verdict::accept_if(std::ssize(shape) == rank - axis && fits(match[parameter], shape, rank));
      })
      .replace([=](const Match& match, Rewriter& rewriter) {
        Values inputs{&match[x], as_parameter(rewriter, match[parameter], match.constant(scale).shape())};
        if (match.root().is("Add")) inputs.insert(inputs.begin() + 1, &match[scale]);
        return Values{rewriter.redo(match.node(norm), inputs)};
      });
}

}  // namespace

Patterns layer_norm_patterns() {
  return {Pattern("recompose-layer-norm", spelled_out()).check(check_spelled_out).replace(recompose),
          absorb_parameter()};
}

}  // namespace planish
