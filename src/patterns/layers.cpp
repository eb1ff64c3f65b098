#include "patterns/layers.h"

#include <atomic>
#include <limits>

#include "patterns/operands.h"

namespace planish {
namespace {

bool is_constant_matrix(const Value& value) { return value.constant() && value.rank() == 2; }

bool is_variable_matrix(const Value& value) { return value.is_variable && value.rank() == 2; }

bool adds_bias(const Value& sum) {
  const Node& add = *sum.producer;
  const size_t side = add.constant_input(1) ? 1 : 0;
  const Value& product = *add.inputs[1 - side];
  const auto columns = product.producer->inputs[1]->size(1);
  return is_per_channel(*add.constant_input(side), *columns, 0, product.rank().value_or(1));
}

// Convolutions give fresh symbols to free sizes, so equal sizes can seldom be proved.
bool adds_like_shapes(const Value& sum) {
  const Value& a = *sum.producer->inputs[0];
  const Value& b = *sum.producer->inputs[1];
  return &a != &b && !a.constant() && !b.constant() &&
         (!a.rank() || !b.rank() ||
          std::ranges::equal(*a.type.dims, *b.type.dims, {}, &Dim::size, &Dim::size));
}

// A name of its own lets one pattern hold a part twice.
Capture fresh_capture() {
  static std::atomic<int> count = 0;
  return Capture(fmt::format("part {}", count++));
}

Expr mish(const Expr& input) {
  const Capture x = fresh_capture();
  return op("Mul", {input.as(x), op("Tanh", {op("Softplus", {x})})});
}

// Windowed attention reshapes its scores to add a mask for each window.
Expr masked(const Expr& input) {
  return one_of({op_among({"Add", "Reshape"}, {input, any_value()}),
                 op("Where", {any_value(), input, any_value()}),
                 op("Where", {any_value(), any_value(), input})});
}

}  // namespace

Expr convolution() { return op_among({"Conv", "ConvTranspose"}, {rest()}); }

Expr linear(const Capture& core) {
  // PyTorch stores the transpose, which cannot be folded while it trains.
  const Expr weights = one_of(
      {any_value().where(is_constant_matrix), op("Transpose", {any_value().where(is_variable_matrix)})});
  const Expr product = op("MatMul", {any_value(), weights}).as(core);
  return one_of({op("Gemm", {rest()}).as(core), op("Add", {product, constant()}).where(adds_bias), product});
}

Expr batch_norm(const Expr& input) {
  return op("BatchNormalization", {input, constant(), constant(), constant(), constant()})
      .where([](const Value& result) { return !is_training(*result.producer); });
}

Expr residual_add(const Expr& input) { return op("Add", {input, any_value()}).where(adds_like_shapes); }

Expr silu(const Expr& input) {
  const Capture x = fresh_capture();
  return op("Mul", {input.as(x), op("Sigmoid", {x})});
}

Expr clamp(const Expr& input) {
  return op_among({"Relu", "Clip"}, {input, rest()}).where([](const Value& result) {
    return clamp_bounds(*result.producer).has_value();
  });
}

Expr activation(const Expr& input) {
  return one_of({clamp(input), silu(input), mish(input), op("PRelu", {input, constant()}),
                 op_among({"LeakyRelu", "Elu", "Gelu", "HardSwish", "HardSigmoid", "Sigmoid", "Tanh", "Mish"},
                          {input})});
}

Expr max_pool(const Expr& input) {
  return op("MaxPool", {input}).where([](const Value& result) {
    const Value* indices = result.producer->output(1);
    return !indices || !indices->is_used();
  });
}

Expr attention(const Expr& scores) {
  constexpr int most_masking_steps = 4;
  Expr logits = optionally(rescaled, scores);
  for (int step = 0; step < most_masking_steps; ++step) logits = optionally(masked, logits);
  const Capture weights = fresh_capture();
  const Expr softmax = op("Softmax", {logits}).where(is_over_last_axis).as(weights);
  // PyTorch gives zeros to a row that is wholly masked.
  const Expr guarded = op("Where", {op("IsNaN", {softmax}), any_number(), weights});
  return op("MatMul", {one_of({guarded, softmax}), any_value()});
}

std::optional<Bounds> clamp_bounds(const Node& node) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  if (node.is("Relu")) return Bounds{0, infinity};
  if (!node.is("Clip")) return std::nullopt;
  const auto low = node.input(1) ? single_number(*node.input(1)) : node.get<float>("min", -infinity);
  const auto high = node.input(2) ? single_number(*node.input(2)) : node.get<float>("max", infinity);
  return low && high ? std::optional(Bounds{*low, *high}) : std::nullopt;
}

bool is_over_last_axis(const Value& softmax) {
  const auto axis = softmax.producer->get<int64_t>("axis", -1);
  return axis == -1 || softmax.rank() == axis + 1;
}

// Before opset 14, asking for the further outputs is what turns training on.
bool is_training(const Node& batch_norm) {
  return batch_norm.get<int64_t>("training_mode", 0) != 0 || batch_norm.outputs.size() > 1;
}

bool is_per_channel(const Tensor& operand, int64_t channels, int64_t later_axes, int64_t rank) {
  if (operand.rank() > rank) return false;
  return operand.size() == 1 || (operand.size() == channels && operand.rank() > later_axes &&
                                 operand.shape()[operand.rank() - 1 - later_axes] == channels);
}

}  // namespace planish
