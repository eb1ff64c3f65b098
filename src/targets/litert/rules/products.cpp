#include "targets/litert/rules/operands.h"

namespace planish::litert {
namespace {

// Where a picture is flattened with its channels first, the weights can be put in the other order instead.
void skip_flattening_transpose(Builder& to, Id& input, Id& weights) {
  const Operator* reshape = to.maker(input);
  const Operator* transpose = reshape && reshape->op == Op::reshape ? to.maker(reshape->inputs[0]) : nullptr;
  if (!transpose || transpose->op != Op::transpose || to.rank(input) != 2) return;
  const Id source = transpose->inputs[0];
  const Integers order = to[transpose->inputs[1]].data->to_int64s();
  Shape split = to.shape(transpose->outputs[0]);
  if (order[0] != 0 || split[0] != to.shape(input)[0]) return;
  split[0] = to.shape(weights)[0];
  weights = to.reshape(to.transpose(to.reshape(weights, split), inverse_of(order)), to.shape(weights));
  input = to.reshape(source, to.shape(input));
}

// `weights` is constant, and has a row for each output channel.
void fully_connected(Step& step, Id rows, Id given_weights, std::optional<Id> given_bias) {
  Builder& to = step.to;
  skip_flattening_transpose(to, rows, given_weights);
  const auto [input, weights, bias, finish] = operands_of(step, rows, given_weights, 0, given_bias, true);
  Shape shape = to.shape(input);
  shape.back() = to.shape(weights)[0];
  const bool is_dynamic = to.has_codes(weights) && !finish.codes;
  step.define(
      to.emit(Op::fully_connected, {input, weights, bias}, to.result(finish, shape),
              {linear_options,
               {static_cast<int8_t>(finish.activation), {}, int8_t{1}, static_cast<int8_t>(is_dynamic)}}));
  to.file().operators.back().version = is_dynamic ? 12 : 5;
}

bool is_one_a_channel(const FileTensor& bias, int64_t channels) {
  return bias.data && bias.shape.size() <= 2 && !bias.shape.empty() && bias.shape.back() == channels &&
         bias.data->size() == channels;
}

Id batch_matmul(Builder& to, Id a, Id b) {
  Shape left = to.shape(a);
  Shape right = to.shape(b);
  Shape shape = broadcast({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  shape.insert(shape.end(), {left.end()[-2], right.back()});
  if (shape.size() > 5)
    throw Obstacle("it multiplies tensors of over five axes", "merge their batch axes first");
  return to.emit(Op::batch_matmul, {to.floats(a), to.floats(b)}, shape,
                 {batch_matmul_options, {int8_t{0}, int8_t{0}}});
}

void require_floats(const Step& step) {
  if (!holds_floats(*step.node.output()))
    throw Obstacle("it multiplies integers", "cast them to floats first");
}

void gemm(Step& step) {
  Builder& to = step.to;
  require_floats(step);
  const auto flipped_if = [&](Id id, bool flips) { return flips ? to.transpose(id, {1, 0}) : id; };
  const Id rows = flipped_if(step[0], step.node.get<int64_t>("transA", 0) != 0);
  const bool has_rows_of_weights = step.node.get<int64_t>("transB", 0) != 0;
  const auto bias = optional_operand(step, 2);
  const auto alpha = step.node.get<float>("alpha", 1);
  const auto beta = step.node.get<float>("beta", 1);
  if (to[step[1]].data && alpha == 1 && beta == 1 &&
      (!bias || is_one_a_channel(to[*bias], step.result_shape()[1])))
    return fully_connected(step, rows, flipped_if(step[1], !has_rows_of_weights), bias);
  const auto times = [&](Id id, float factor) {
    return factor == 1 ? id : to.binary(Op::mul, id, to.number(factor));
  };
  const Id product = times(batch_matmul(to, rows, flipped_if(step[1], has_rows_of_weights)), alpha);
  step.define(bias ? to.binary(Op::add, product, times(*bias, beta)) : product);
}

// Takes in the Add of a bias, if one follows.
std::optional<Id> added_bias(Step& step) {
  const Node* add = step.only_reader();
  if (!add || !add->is("Add")) return std::nullopt;
  const Value& other = *add->inputs[add->inputs[0] == step.node.output() ? 1 : 0];
  const bool is_constant = other.constant() || (other.producer && other.producer->is("DequantizeLinear") &&
                                                other.producer->constant_input(0));
  if (!is_constant || other.rank() > step.node.output()->rank()) return std::nullopt;
  const Id bias = step.id_of(other);
  if (!is_one_a_channel(step.to[bias], step.result_shape().back())) return std::nullopt;
  step.take_in(*add);
  return bias;
}

void matmul(Step& step) {
  Builder& to = step.to;
  require_floats(step);
  if (to[step[1]].data && to.rank(step[1]) == 2)
    return fully_connected(step, step[0], to.transpose(step[1], {1, 0}), added_bias(step));
  const Id a = to.rank(step[0]) == 1 ? to.reshape(step[0], {1, to.shape(step[0])[0]}) : step[0];
  const Id b = to.rank(step[1]) == 1 ? to.reshape(step[1], {to.shape(step[1])[0], 1}) : step[1];
  step.define(to.reshape(batch_matmul(to, a, b), step.result_shape()));
}

}  // namespace

Rules product_rules() { return {{"Gemm", gemm}, {"MatMul", matmul}}; }

}  // namespace planish::litert
