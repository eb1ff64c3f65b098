#include <cmath>

#include "patterns/layers.h"
#include "targets/litert/rules/window.h"

namespace planish::litert {
namespace {

bool has_one_scale(const Builder& to, Id id) {
  return to[id].quantization.scales.size() == 1 && to[id].dtype == DType::int8;
}

// LiteRT would take 8-bit integers for codes.
Id plain(const Step& step, size_t operand) {
  const Id id = step.floats(operand);
  const DType dtype = step.to[id].dtype;
  return dtype == DType::int8 || dtype == DType::uint8 ? step.to.cast(id, DType::int32) : id;
}

Rule unary(Op op) {
  return [op](Step& step) {
    const Id input = plain(step, 0);
    const DType dtype = step.to[input].dtype;
    // These take no 64-bit integers.
    if (is_integer(dtype) && op == Op::abs)
      return step.define(step.to.binary(Op::maximum, input, step.to.unary(Op::neg, input)));
    step.define(
        step.to.cast(step.to.unary(op, op == Op::sign ? step.to.cast(input, DType::float32) : input), dtype));
  };
}

// Of an operator that has an integer form, whose result has `fixed` codes if there are any.
void activation(Step& step, Op op, const Options& options, const Quantization& fixed) {
  Finish finish = step.finish(has_one_scale(step.to, step[0]), false);
  // Finer steps than those can only be had from floats.
  if (finish.codes && fixed)
    finish.codes = finish.codes.scales[0] >= fixed.scales[0] / 2 ? fixed : Quantization{};
  step.define(step.to.emit(op, {finish.codes ? step[0] : step.floats(0)},
                           step.to.result(finish, step.result_shape()), options));
}

Rule binary(Op op) {
  return [op](Step& step) {
    Builder& to = step.to;
    const bool is_float = holds_floats(*step.node.output());
    if (op == Op::div && !is_float) {
      const Id quotient =
          to.binary(op, to.cast(plain(step, 0), DType::int32), to.cast(plain(step, 1), DType::int32));
      return step.define(to.cast(quotient, step.node.output()->type.dtype));
    }
    const bool rescales = op == Op::add || op == Op::sub || op == Op::mul;
    const Finish finish =
        step.finish(is_float && rescales && has_one_scale(to, step[0]) && has_one_scale(to, step[1]),
                    rescales || op == Op::div);
    step.define(finish.codes ? to.binary(op, step[0], step[1], finish)
                             : to.binary(op, plain(step, 0), plain(step, 1), finish));
  };
}

Id fold(Step& step, Op op) {
  Id result = plain(step, 0);
  for (size_t operand = 1; operand < step.node.inputs.size(); ++operand)
    result = step.to.binary(op, result, plain(step, operand));
  return result;
}

Rule variadic(Op op) {
  return [op](Step& step) { step.define(fold(step, op)); };
}

Id clamp(Builder& to, Id id, double low, double high) {
  const DType dtype = to[id].dtype;
  if (dtype == DType::float32 && low == 0 && high == 6) return to.unary(Op::relu6, id);
  constexpr double open = std::numeric_limits<float>::max();
  if (dtype == DType::float32 && low == 0 && high >= open) return to.unary(Op::relu, id);
  if (low > -open) id = to.binary(Op::maximum, id, to.number(low, dtype));
  return high < open ? to.binary(Op::minimum, id, to.number(high, dtype)) : id;
}

void clip(Step& step) {
  Builder& to = step.to;
  const auto bounds = clamp_bounds(step.node);
  if (!bounds) {
    Id id = plain(step, 0);
    if (step.node.input(1)) id = to.binary(Op::maximum, id, plain(step, 1));
    return step.define(step.node.input(2) ? to.binary(Op::minimum, id, plain(step, 2)) : id);
  }
  // XNNPACK clamps integers only at the end of another operator.
  const Activation fused = activation_of(&step.node);
  if (const Finish finish = step.finish(fused != Activation::none && has_one_scale(to, step[0]), false);
      finish.codes) {
    const Id zero = to.constant(Tensor::scalar(int8_t{0}), {to[step[0]].quantization.scales, {0}});
    return step.define(to.binary(Op::add, step[0], zero, {fused, finish.codes}));
  }
  step.define(clamp(to, plain(step, 0), bounds->low, bounds->high));
}

// relu6(6 * (alpha * x + beta)) / 6, which takes the clamp into the Add.
void hard_sigmoid(Step& step) {
  Builder& to = step.to;
  const Id scaled = to.binary(Op::mul, step[0], to.number(6 * step.node.get<float>("alpha", 0.2F)));
  const Id clamped =
      to.binary(Op::add, scaled, to.number(6 * step.node.get<float>("beta", 0.5F)), {Activation::relu6});
  step.define(to.binary(Op::mul, clamped, to.number(1.0 / 6)));
}

// max(x, 0) + log(1 + exp(-|x|)), which does not overflow.
Id softplus(Builder& to, Id id) {
  const Id small = to.unary(Op::exp, to.unary(Op::neg, to.unary(Op::abs, id)));
  return to.binary(Op::add, to.unary(Op::relu, id),
                   to.unary(Op::log, to.binary(Op::add, small, to.number(1))));
}

void elu(Step& step) {
  Builder& to = step.to;
  const auto alpha = step.node.get<float>("alpha", 1);
  const Id usual = to.unary(Op::elu, step[0]);
  step.define(alpha == 1 ? usual : to.unary(Op::leaky_relu, usual, {leaky_relu_options, {alpha}}));
}

void power(Step& step) {
  Builder& to = step.to;
  const Id base = to.cast(plain(step, 0), DType::float32);
  const auto exponent =
      to.shape(base) == step.result_shape() ? single_number(*step.node.inputs[1]) : std::nullopt;
  const Id result = exponent == 2     ? to.unary(Op::square, base)
                    : exponent == 3   ? to.binary(Op::mul, to.unary(Op::square, base), base)
                    : exponent == 0.5 ? to.unary(Op::sqrt, base)
                                      : to.binary(Op::pow, base, to.cast(plain(step, 1), DType::float32));
  step.define(to.cast(result, stored_type(step.node.output()->type.dtype)));
}

void modulo(Step& step) {
  if (step.node.get<int64_t>("fmod", 0) != 0)
    throw Obstacle("its result has the sign of the dividend", "use a remainder with that of the divisor");
  step.define(fold(step, Op::floor_mod));
}

void where(Step& step) {
  const Id chosen = plain(step, 1);
  step.define(step.to.emit(Op::select_v2, {step[0], chosen, plain(step, 2)},
                           step.to.variable(step.to[chosen].dtype, step.result_shape())));
}

Rule reduction(Op op) {
  return [op](Step& step) {
    Builder& to = step.to;
    Integers axes = step.list("axes", 1);
    if (axes.empty() && step.node.get<int64_t>("noop_with_empty_axes", 0) != 0) return step.define(step[0]);
    if (axes.empty()) axes = ascending(to.rank(step[0]));
    for (int64_t& axis : axes) axis = from_front(axis, to.rank(step[0]));
    std::ranges::sort(axes);
    const Finish finish = step.finish(op == Op::mean && has_one_scale(to, step[0]), false);
    step.define(to.reshape(to.reduce(op, finish.codes ? step[0] : plain(step, 0), axes, finish),
                           step.result_shape()));
  };
}

Rule arg_extreme(Op op, Table table) {
  return [=](Step& step) {
    constexpr int8_t as_int64 = 4;
    Builder& to = step.to;
    if (step.node.get<int64_t>("select_last_index", 0) != 0)
      throw Obstacle("it picks the last of equal values", "let it pick the first");
    const int64_t axis = step.axis(0);
    const Id input = to[step[0]].dtype == DType::int64 ? to.cast(step[0], DType::int32) : step[0];
    Shape shape = to.shape(input);
    shape.erase(shape.begin() + axis);
    step.define(to.reshape(
        to.emit(op, {input, to.indices({axis})}, to.variable(DType::int64, shape), {table, {as_int64}}),
        step.result_shape()));
  };
}

// The order that swaps an axis with the last, and back.
Integers swap_with_last(const Step& step, int64_t axis) {
  Integers order = ascending(step.to.rank(step[0]));
  std::swap(order[axis], order.back());
  return order;
}

Rule softmax(Op op) {
  return [op](Step& step) {
    Builder& to = step.to;
    const Integers order = swap_with_last(step, step.axis(-1));
    const Options options = op == Op::softmax ? Options{softmax_options, {1.0F}} : Options{};
    step.define(to.transpose(to.unary(op, to.transpose(step[0], order), options), order));
  };
}

void top_k(Step& step) {
  Builder& to = step.to;
  const int64_t axis = step.axis(-1);
  const Integers order = swap_with_last(step, axis);
  const auto signed_as_wanted = [&](Id id) {
    return step.node.get<int64_t>("largest", 1) != 0 ? id : to.unary(Op::neg, id);
  };
  const Id input = signed_as_wanted(to.transpose(plain(step, 0), order));
  const Shape shape = reordered(step.result_shape(), order);
  const Id positions = to.variable(DType::int32, shape);
  const Id values =
      to.emit(Op::topk_v2, {input, to.number(static_cast<double>(shape.back()), DType::int32)}, shape);
  to.file().operators.back().outputs.push_back(positions);
  step.define(to.transpose(signed_as_wanted(values), order));
  if (step.node.output(1))
    step.define(*step.node.output(1), to.transpose(to.cast(positions, DType::int64), order));
}

void cumulative_sum(Step& step) {
  const auto flag = [&](std::string_view name) {
    return static_cast<int8_t>(step.node.get<int64_t>(name, 0));
  };
  step.define(step.to.emit(Op::cumsum, {plain(step, 0), step.to.number(step.number(1, 0), DType::int32)},
                           step.result_shape(), {cumsum_options, {flag("exclusive"), flag("reverse")}}));
}

void normalize(Step& step, const Integers& axes) {
  Builder& to = step.to;
  if (step.node.outputs.size() > 1 &&
      std::any_of(step.node.outputs.begin() + 1, step.node.outputs.end(),
                  [](const Value* output) { return output && output->is_used(); }))
    throw Obstacle("its mean or deviation is used", "export the model in evaluation mode");
  const Id centred = to.binary(Op::sub, step[0], to.reduce(Op::mean, step[0], axes));
  const Id variance = to.reduce(Op::mean, to.unary(Op::square, centred), axes);
  const Id epsilon = to.number(step.node.get<float>("epsilon", 1e-5F));
  Id id = to.binary(Op::mul, centred, to.unary(Op::rsqrt, to.binary(Op::add, variance, epsilon)));
  const auto is_all = [&](size_t operand, double number) {
    const Tensor* tensor = step.node.constant_input(operand);
    return tensor && std::ranges::count(tensor->to_doubles(), number) == tensor->size();
  };
  if (!is_all(1, 1)) id = to.binary(Op::mul, id, step[1]);
  step.define(step.node.input(2) && !is_all(2, 0) ? to.binary(Op::add, id, step[2]) : id);
}

void layer_norm(Step& step) {
  Integers axes = ascending(step.to.rank(step[0]));
  axes.erase(axes.begin(), axes.begin() + step.axis(-1));
  normalize(step, axes);
}

void instance_norm(Step& step) {
  require_channels_last(step.node);
  normalize(step, step.to.rank(step[0]) == 4 ? Integers{1, 2} : Integers{1});
}

}  // namespace

Rules math_rules() {
  return {
      {"Abs", unary(Op::abs)},
      {"Add", binary(Op::add)},
      {"And", binary(Op::logical_and)},
      {"ArgMax", arg_extreme(Op::arg_max, arg_max_options)},
      {"ArgMin", arg_extreme(Op::arg_min, arg_min_options)},
      {"Cast",
       [](Step& step) {
         step.define(step.to.cast(plain(step, 0), stored_type(step.node.output()->type.dtype)));
       }},
      {"Ceil", unary(Op::ceil)},
      {"Clip", clip},
      {"Cos", unary(Op::cos)},
      {"CumSum", cumulative_sum},
      {"Div", binary(Op::div)},
      {"Elu", elu},
      {"Equal", binary(Op::equal)},
      {"Exp", unary(Op::exp)},
      {"Floor", unary(Op::floor)},
      {"Gelu",
       [](Step& step) {
         const bool approximates = step.node.get<std::string>("approximate", "none") == "tanh";
         step.define(step.to.unary(Op::gelu, step[0], {gelu_options, {static_cast<int8_t>(approximates)}}));
       }},
      {"Greater", binary(Op::greater)},
      {"GreaterOrEqual", binary(Op::greater_equal)},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", unary(Op::hard_swish)},
      {"InstanceNormalization", instance_norm},
      {"IsNaN",
       [](Step& step) {
         step.define(step.to.unary(Op::logical_not, step.to.binary(Op::equal, step[0], step[0])));
       }},
      {"LayerNormalization", layer_norm},
      {"LeakyRelu",
       [](Step& step) {
         activation(step, Op::leaky_relu, {leaky_relu_options, {step.node.get<float>("alpha", 0.01F)}}, {});
       }},
      {"Less", binary(Op::less)},
      {"LessOrEqual", binary(Op::less_equal)},
      {"Log", unary(Op::log)},
      {"LogSoftmax", softmax(Op::log_softmax)},
      {"Max", variadic(Op::maximum)},
      {"Mean",
       [](Step& step) {
         step.define(step.to.binary(Op::div, fold(step, Op::add),
                                    step.to.number(static_cast<double>(step.node.inputs.size()))));
       }},
      {"Min", variadic(Op::minimum)},
      {"Mod", modulo},
      {"Mul", binary(Op::mul)},
      {"Neg", unary(Op::neg)},
      {"Not", unary(Op::logical_not)},
      {"Or", binary(Op::logical_or)},
      {"PRelu", binary(Op::prelu)},
      {"Pow", power},
      {"Reciprocal", [](Step& step) { step.define(step.to.binary(Op::div, step.to.number(1), step[0])); }},
      {"ReduceMax", reduction(Op::reduce_max)},
      {"ReduceMean", reduction(Op::mean)},
      {"ReduceMin", reduction(Op::reduce_min)},
      {"ReduceProd", reduction(Op::reduce_prod)},
      {"ReduceSum", reduction(Op::sum)},
      {"Relu", clip},
      {"Round", unary(Op::round)},
      {"Sigmoid", [](Step& step) { activation(step, Op::logistic, {}, {{1.0F / 256}, {-128}}); }},
      {"Sign", unary(Op::sign)},
      {"Sin", unary(Op::sin)},
      {"Softmax", softmax(Op::softmax)},
      {"Softplus", [](Step& step) { step.define(softplus(step.to, step[0])); }},
      {"Sqrt", unary(Op::sqrt)},
      {"Sub", binary(Op::sub)},
      {"Sum", variadic(Op::add)},
      {"Tanh", [](Step& step) { activation(step, Op::tanh, {}, {{1.0F / 128}, {0}}); }},
      {"TopK", top_k},
      {"Where", where},
      {"Xor", [](Step& step) { step.define(step.to.unary(Op::logical_not, fold(step, Op::equal))); }},
  };
}

}  // namespace planish::litert
