// Attention takes one form, MatMul(Softmax(mask(MatMul(q, k) * scale)), v), wherever its scale was applied.

#include <cmath>

#include "patterns/families.h"
#include "patterns/layers.h"

namespace planish {
namespace {

const Capture scores{"scores"};

// One operand of the scores' MatMul.
struct Side {
  Capture plain;
  Capture scaled;

  Expr expr() const {
    const Expr product = rescaled(plain).as(scaled);
    return one_of({op("Transpose", {product}), product, any_value()});
  }

  const Value* unscaled(const Match& match, Rewriter& rewriter, const Value* operand) const {
    if (!match.has(scaled)) return operand;
    return operand == &match[scaled] ? &match[plain] : rewriter.redo(*operand->producer, {&match[plain]});
  }
};

const Side queries{Capture("q"), Capture("scaled q")};
const Side keys{Capture("k"), Capture("scaled k")};

const Node* late_scale(const Match& match) {
  const Node* user = match[scores].uses.front().node;
  return is_any(*user, {"Mul", "Div"}) ? user : nullptr;
}

Verdict check_scales(const Match& match) {
  if (match[scores].uses.size() != 1 || !holds_floats(match[scores])) return Verdict::unrelated();
  const Node* late = late_scale(match);
  const bool has_early = match.has(queries.scaled) || match.has(keys.scaled);
  if (!has_early && !(late && late->is("Div"))) return Verdict::unrelated();
  if (has_early && match[scores].type.dtype == DType::float16)
    return Verdict::refuse(Why::unsupported_type, "unscaled scores could overflow float16");
  double scale = late ? scale_factor(*late) : 1;
  for (const Side* side : {&queries, &keys}) {
    if (match.has(side->scaled)) scale *= scale_factor(match.node(side->scaled));
  }
  return std::isnormal(static_cast<float>(scale)) ? Verdict::accept(scale) : Verdict::unrelated();
}

Values with_one_scale(const Match& match, Rewriter& rewriter) {
  const Node& product = match.node(scores);
  const Node* late = late_scale(match);
  const Value* unscaled = rewriter.redo(product, {queries.unscaled(match, rewriter, product.inputs[0]),
                                                  keys.unscaled(match, rewriter, product.inputs[1])});
  const Value* scale = rewriter.scalar(match.finding<double>(), match[scores].type.dtype);
  Model::Counterparts renewed{
      {late ? late->output() : &match[scores], rewriter.op("Mul", {unscaled, scale})}};
  for (const Node* node : match.nodes()) {
    Values inputs = node->inputs;
    for (const Value*& input : inputs) input = renewed.contains(input) ? renewed.at(input) : input;
    if (inputs != node->inputs) renewed[node->output()] = rewriter.redo(*node, inputs);
  }
  return {renewed.at(match.root().output())};
}

}  // namespace

Patterns attention_patterns() {
  return {Pattern("one-attention-scale", attention(op("MatMul", {queries.expr(), keys.expr()}).as(scores)))
              .check(check_scales)
              .replace(with_one_scale)};
}

}  // namespace planish
