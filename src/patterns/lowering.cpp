// Constant scales and shifts after a layer become part of its weights and bias.

#include <cmath>

#include "patterns/affine.h"
#include "patterns/layers.h"
#include "patterns/patterns.h"

namespace planish {
namespace {

const Capture core{"core"};
const Capture result{"result"};
const Capture operand{"operand"};

Expr weighted_layer() { return one_of({convolution().as(core), linear(core)}).as(result); }

// (x - mean) / sqrt(variance + epsilon) * gamma + beta
Verdict check_batch_norm(const Match& match) {
  const Node& norm = match.root();
  const WeightedLayer layer(match.node(core), match[result]);
  if (match.node(core).is("MatMul") && match[result].rank() != 2) return Verdict::unrelated();
  if (is_training(norm)) return Verdict::refuse(Why::training_mode, "it uses the statistics of each batch");
  if (auto obstacle = layer.obstacle()) return *obstacle;
  std::array<std::vector<double>, 4> parameters;
  for (size_t index = 0; index < parameters.size(); ++index) {
    const Value& value = *norm.inputs[index + 1];
    if (!value.constant()) return Verdict::refuse(Why::not_constant, "'{}' is not a constant", value.name);
    if (value.constant()->shape() != Shape{layer.channels()}) return Verdict::unrelated();
    parameters[index] = value.constant()->to_doubles();
  }
  const auto& [gamma, beta, mean, variance] = parameters;
  Affine affine{gamma, beta};
  for (size_t channel = 0; channel < gamma.size(); ++channel) {
    affine.scale[channel] /= std::sqrt(variance[channel] + norm.get<float>("epsilon", 1e-5F));
    affine.shift[channel] -= mean[channel] * affine.scale[channel];
  }
  return layer.fold(affine);
}

Affine affine_of(const Node& node, const Tensor& constant) {
  std::vector<double> numbers = constant.to_doubles();
  if (node.is("Sub") && node.constant_input(0)) return {.scale = {-1}, .shift = numbers};
  for (double& number : numbers) number = node.is("Div") ? 1 / number : node.is("Sub") ? -number : number;
  return is_any(node, {"Mul", "Div"}) ? Affine{.scale = numbers} : Affine{.shift = numbers};
}

Verdict check_scale_or_shift(const Match& match) {
  const Node& main = match.node(core);
  // That Add is the MatMul's bias.
  if (match.root().is("Add") && match.node(result).is("MatMul")) return Verdict::unrelated();
  const WeightedLayer layer(main, match[result]);
  if (auto obstacle = layer.obstacle()) return *obstacle;
  if (!layer.is_per_channel(match.constant(operand))) return Verdict::unrelated();
  return layer.fold(affine_of(match.root(), match.constant(operand)));
}

Verdict check_gemm(const Match& match) {
  const Node& gemm = match.root();
  const WeightedLayer layer(gemm, *gemm.output());
  const Value* bias = gemm.input(2);
  const bool has_plain_bias =
      !bias || !bias->constant() || (bias->rank() == 1 && bias->size(0) == gemm.output()->size(1));
  if (gemm.get<float>("alpha", 1) == 1 && gemm.get<float>("beta", 1) == 1 && has_plain_bias)
    return Verdict::unrelated();
  if (auto obstacle = layer.obstacle()) return *obstacle;
  // Without a known shape, the bias may be plain already.
  return gemm.output()->size(1) ? layer.fold({}) : Verdict::unrelated();
}

}  // namespace

Patterns lowering_patterns() {
  const Expr layer = weighted_layer();
  const Expr number = constant().as(operand);
  return {
      Pattern("fold-batch-norm", op("BatchNormalization", {layer, rest()}))
          .check(check_batch_norm)
          .replace(WeightedLayer::replace),
      Pattern("fold-scale-or-shift",
              one_of({op_among({"Mul", "Div", "Add", "Sub"}, {layer, number}), op("Sub", {number, layer})}))
          .check(check_scale_or_shift)
          .replace(WeightedLayer::replace),
      Pattern("plain-gemm", op("Gemm", {rest()})).check(check_gemm).replace(WeightedLayer::replace),
  };
}

}  // namespace planish
