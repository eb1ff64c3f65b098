// Neighbours that a Conv or a matrix product has an operand or an attribute for.

#include "patterns/affine.h"
#include "patterns/families.h"
#include "patterns/layers.h"

namespace planish {
namespace {

const Capture x{"x"};
const Capture core{"core"};
const Capture padded{"padded"};
const Capture bias{"bias"};

// Before and after each axis, for all `rank` axes.
std::optional<Integers> pads_of(const Node& pad, int64_t rank) {
  auto pads = integers(pad, "pads", 1);
  const auto axes = integers(pad, "axes", 3);
  if (!pads || !axes || pads->size() != 2 * (pad.input(3) ? axes->size() : rank)) return std::nullopt;
  if (!pad.input(3)) return pads;
  Integers all(2 * rank);
  for (size_t index = 0; index < axes->size(); ++index) {
    const int64_t axis = from_front((*axes)[index], rank);
    if (axis < 0 || axis >= rank) return std::nullopt;
    all[axis] = (*pads)[index];
    all[rank + axis] = (*pads)[axes->size() + index];
  }
  return all;
}

Verdict check_pad(const Match& match) {
  const Node& conv = match.root();
  const Node& pad = match.node(padded);
  const auto mode = pad.get<std::string>("mode", "constant");
  if (mode != "constant" || (pad.input(2) ? single_number(*pad.input(2)) : pad.get<float>("value", 0)) != 0)
    return Verdict::refuse(Why::unsupported_attribute, "node '{}' pads with other values than zero",
                           pad.name);
  if (const auto automatic = conv.get<std::string>("auto_pad", ""); automatic.starts_with("SAME"))
    return Verdict::refuse(Why::unsupported_attribute, "auto_pad is {}, not NOTSET or VALID", automatic);
  const int64_t rank = conv.inputs[1]->rank().value_or(0);
  const auto pads = pads_of(pad, rank);
  if (!pads) return Verdict::refuse(Why::not_constant, "the amounts of node '{}' are not known", pad.name);
  if (rank < 3) return Verdict::unrelated();

  auto sum = conv.get<Integers>("pads", Integers(2 * (rank - 2)));
  if (sum.size() != 2 * (rank - 2)) return Verdict::unrelated();
  auto next = sum.begin();
  for (int64_t index = 0; index < 2 * rank; ++index) {
    const int64_t amount = (*pads)[index];
    const bool is_spatial = index % rank >= 2;
    if (amount < 0 || (amount > 0 && !is_spatial))
      return Verdict::refuse(Why::unsupported_attribute, "node '{}' crops, or pads the batch or the channels",
                             pad.name);
    if (is_spatial) *next++ += amount;
  }
  return Verdict::accept(std::move(sum));
}

Values with_pads(const Match& match, Rewriter& rewriter) {
  Values inputs = match.root().inputs;
  inputs[0] = &match[x];
  Attributes attributes = with(match.root().attributes, "pads", match.finding<Integers>());
  std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "auto_pad"; });
  return {rewriter.redo(match.root(), inputs, attributes)};
}

// One number for all channels is no bias: it may be the start of an activation, as in clip(x + 3, 0, 6).
Verdict check_conv_bias(const Match& match) {
  const WeightedLayer layer(match.node(core), match[core]);
  if (auto obstacle = layer.obstacle()) return *obstacle;
  const Tensor& shift = match.constant(bias);
  if (shift.size() != layer.channels() || !layer.is_per_channel(shift)) return Verdict::unrelated();
  return layer.fold({.shift = shift.to_doubles()});
}

// Detection models freeze BatchNorm into a scale and a shift. As one node again, it can join its Conv's
// group.
Pattern frozen_batch_norm() {
  const Capture scale{"scale"};
  const Expr scaled =
      op("Mul", {core.where([](const Value& value) { return value.producer && value.producer->is("Conv"); }),
                 constant().as(scale)});
  return Pattern("recompose-batch-norm", op("Add", {scaled, constant().as(bias)}))
      .check([=](const Match& match) {
        const auto has_one_for_each_channel = [&](const Capture& operand) {
          const Tensor& tensor = match.constant(operand);
          const int64_t rank = *match[core].rank();
          return tensor.size() == match[core].size(1) &&
                 is_per_channel(tensor, tensor.size(), rank - 2, rank);
        };
        return Verdict::accept_if(match[core].rank() && match[core].type.dtype == DType::float32 &&
                                  has_one_for_each_channel(scale) && has_one_for_each_channel(bias));
      })
      .replace([=](const Match& match, Rewriter& rewriter) {
        const int64_t channels = *match[core].size(1);
        const auto listed = [&](const Capture& operand) {
          return rewriter.constant(match.constant(operand).reshaped({channels}), match[operand]);
        };
        const auto repeated = [&](float number) {
          return rewriter.constant(Tensor::vector(std::vector(channels, number)));
        };
        // This and the variance add up to exactly 1.
        constexpr float epsilon = 0x1p-16F;
        return Values{
            rewriter.op("BatchNormalization",
                        {&match[core], listed(scale), listed(bias), repeated(0), repeated(1 - epsilon)},
                        {{"epsilon", epsilon}})};
      });
}

Verdict check_gemm(const Match& match) {
  const Value& weights = *match.node(core).inputs[1];
  return Verdict::accept_if(holds_floats(weights) && !(weights.producer && is_quantizer(*weights.producer)) &&
                            match[bias].rank() > 0 && match[bias].size(-1) == weights.size(1) &&
                            broadcasts_into(match[bias], match[core]));
}

Values gemm(const Match& match, Rewriter& rewriter) {
  const Node& product = match.node(core);
  return rewriter
      .node({.op = "Gemm", .name = product.name}, {product.inputs[0], product.inputs[1], &match[bias]}, 1)
      .outputs;
}

}  // namespace

Patterns absorption_patterns() {
  const Expr matrix = any_value().where([](const Value& value) { return value.rank() == 2; });
  return {
      Pattern("pad-into-conv", op("Conv", {op("Pad", {x, rest()}).as(padded), rest()}))
          .sharing_inner_nodes()
          .check(check_pad)
          .replace(with_pads),
      Pattern("bias-into-conv", op("Add", {convolution().as(core), constant().as(bias)}))
          .check(check_conv_bias)
          .replace(WeightedLayer::replace),
      Pattern("matmul-add-to-gemm", op("Add", {op("MatMul", {matrix, matrix}).as(core), constant().as(bias)}))
          .check(check_gemm)
          .replace(gemm),
      frozen_batch_norm(),
  };
}

}  // namespace planish
