#include "patterns/random_graph.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include "patterns/cases.h"

namespace planish {
namespace {

using Name = std::string;
using Integers = std::vector<int64_t>;

// Every step maps [N,4,4,4] to [N,4,4,4]. With equal sizes, a rewrite that mixes up two axes still fits the
// shapes, and only the numbers can tell.
class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed), opset_(pick<int64_t>({11, 13, 17, 20, 20, 23})) {}

  RandomGraph generate() {
    constexpr std::array steps{&Generator::convolution, &Generator::convolution, &Generator::linear,
                               &Generator::layer_norm,  &Generator::activation,  &Generator::activation,
                               &Generator::attention,   &Generator::transposed,  &Generator::reshaped,
                               &Generator::no_op,       &Generator::affine,      &Generator::branch,
                               &Generator::split,       &Generator::residual};
    Name value = "x";
    for (int step = 0; step < 6; ++step) {
      whole_.push_back(value);
      value = (this->*steps[below(steps.size())])(value);
      // Keeps the numbers in a range where rounding does not grow.
      if (step % 2 == 1) value = node("Softsign", {value});
    }
    for (const Name& kept : std::exchange(escaping_, {}))
      value = node("Add", {value, node("ReduceMean<keepdims = 0>", {node("Softsign", {kept})})});
    nodes_ += fmt::format("y = Identity({})", value);
    return {graph("float[N,4,4,4] x" + weights_, "float[N,4,4,4]", nodes_), opset_};
  }

 private:
  size_t below(size_t count) { return random_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  Name fresh(std::string_view prefix) { return fmt::format("{}{}", prefix, count_++); }

  Name emit(std::string_view op, const std::vector<Name>& inputs) {
    Name result = fresh("v");
    nodes_ += fmt::format("{} = {}({})\n", result, op, fmt::join(inputs, ", "));
    return result;
  }

  // A float result, which now and then gets a second user.
  Name node(std::string_view op, std::vector<Name> inputs) {
    if ((op == "Add" || op == "Mul") && one_in(2)) std::swap(inputs[0], inputs[1]);
    Name result = emit(op, inputs);
    if (one_in(40)) escaping_.push_back(result);
    return result;
  }

  Name weight(std::string_view dims, std::string_view prefix = "W") {
    Name name = fresh(prefix);
    weights_ += fmt::format(", float[{}] {}", dims, name);
    return name;
  }

  Name number(double wanted) {
    const double value = one_in(20) ? wanted * 1.25 : wanted;
    return one_in(4) ? emit(fmt::format("Constant<value = float[1] {{{}}}>", value), {})
                     : fmt::format("float{{{}}}", value);
  }

  static Name integers(const Integers& list) {
    return fmt::format("int64[{}]{{{}}}", list.size(), fmt::join(list, ", "));
  }

  Name with_axes(std::string_view op, const Name& input, const Integers& axes, int64_t input_since) {
    return opset_ >= input_since ? emit(op, {input, integers(axes)})
                                 : emit(fmt::format("{}<axes = {}>", op, axes), {input});
  }

  Name scaled(const Name& input, double factor) {
    return one_in(2) ? node("Mul", {input, number(factor)}) : node("Div", {input, number(1 / factor)});
  }

  Name batch_norm(const Name& input) {
    return node("BatchNormalization", {input, weight("4"), weight("4"), weight("4"), weight("4", "Var")});
  }

  Name affine(const Name& input) {
    const Name operand = weight(pick({"1", "4", "4,1", "4,1,1", "4,1,1", "1,4,1,1", "4,4"}), "Var");
    return one_in(6) ? node("Sub", {operand, input})
                     : node(pick({"Add", "Mul", "Sub", "Div"}), {input, operand});
  }

  Name residual(const Name& input) { return node("Add", {input, whole_[below(whole_.size())]}); }

  Name convolution(const Name& input) {
    const bool is_padded = one_in(3);
    const int64_t group = pick({1, 2, 4});
    const std::string_view op = is_padded ? "Conv" : pick({"Conv", "ConvTranspose"});
    std::vector inputs{is_padded ? node("Pad", {input, integers({0, 0, 2, 1, 0, 0, 0, 1}),
                                                pick({"float{0}", "float{0}", "float{1}"})})
                                 : input,
                       weight(fmt::format("4,{},3,3", 4 / group))};
    if (one_in(2)) inputs.push_back(weight("4"));
    Name value =
        node(fmt::format("{}<group = {}, pads = {}>", op, group, Integers(4, is_padded ? 0 : 1)), inputs);
    if (one_in(2)) value = batch_norm(value);
    if (one_in(2)) value = affine(value);
    if (one_in(3)) value = residual(value);
    if (one_in(2)) value = activation(value);
    return one_in(4) ? node("MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>", {value}) : value;
  }

  Name linear(const Name& input) {
    const bool is_flat = one_in(2);
    Name value = is_flat ? node("Flatten<axis = 3>", {input}) : input;
    const Name weights = one_in(3) ? node("Transpose", {weight("4,4")}) : weight("4,4");
    if (is_flat && one_in(2)) {
      const double alpha = pick({1.0, 0.5});
      value = node(fmt::format("Gemm<alpha = {:.1f}, beta = 2.0, transB = {}>", alpha, below(2)),
                   {value, weights, weight(pick({"4", "1,4", "1"}))});
    } else {
      value = node("MatMul", {value, weights});
      if (!one_in(3)) value = node("Add", {value, weight(pick({"4", "1,4"}))});
    }
    if (one_in(2)) value = batch_norm(value);
    if (one_in(2)) value = node("Mul", {value, weight("4")});
    if (one_in(3)) value = activation(value);
    return is_flat ? node("Reshape", {value, emit("Shape", {input})}) : value;
  }

  Name layer_norm(const Name& input) {
    const auto axes = pick<Integers>({{-1}, {3}, {2, 3}, {1}});
    const Name mean = with_axes("ReduceMean", input, axes, 18);
    const Name centered = node("Sub", {input, mean});
    const Name square = one_in(2) ? node("Pow", {centered, "float{2}"}) : node("Mul", {centered, centered});
    const Name variance = with_axes("ReduceMean", square, one_in(8) ? Integers{2} : axes, 18);
    const Name deviation = node("Sqrt", {node("Add", {variance, number(0.1)})});
    const Name gain = weight(pick({"4", "4", "4,4", "4,1", "1"}));
    const Name bias = weight(pick({"4", "4", "4,4", "1,1,4"}));
    if (one_in(3)) {
      const Name factor = node("Mul", {node("Reciprocal", {deviation}), gain});
      return node("Add", {node("Mul", {input, factor}), node("Sub", {bias, node("Mul", {mean, factor})})});
    }
    Name value = node("Div", {centered, deviation});
    if (!one_in(4)) value = node("Mul", {value, gain});
    return one_in(4) ? value : node("Add", {value, bias});
  }

  Name half_of_gated(const Name& input, const Name& curve) {
    const Name gate = node("Add", {curve, number(1)});
    return one_in(2) ? scaled(node("Mul", {input, gate}), 0.5) : node("Mul", {scaled(input, 0.5), gate});
  }

  Name activation(const Name& input) {
    const auto relu6 = [&] {
      return node("Clip",
                  {node("Add", {input, number(3)}), pick({"float{0}", "float{0}", "float{2}"}), "float{6}"});
    };
    switch (below(9)) {
      case 0:
        return half_of_gated(input, node("Erf", {scaled(input, 0.70710678)}));
      case 1:
        return half_of_gated(
            input,
            node("Tanh", {scaled(node("Add", {input, scaled(node("Pow", {input, "float{3}"}), 0.044715)}),
                                 0.79788456)}));
      case 2:
        return node("Div", {input, node("Add", {node("Exp", {node("Neg", {input})}), number(1)})});
      case 3:
        return node("Mul", {input, node("Sigmoid", {input})});
      case 4:
        return scaled(node("Mul", {input, relu6()}), 1.0 / 6);
      case 5:
        return scaled(relu6(), 1.0 / 6);
      case 6: {
        const Name limited = node(pick({"Min", "Max"}), {input, number(-0.5)});
        return node(pick({"Min", "Max"}), {limited, number(0.5)});
      }
      default:
        return node(pick({"Relu", "Relu", "LeakyRelu", "Tanh", "HardSigmoid"}), {input});
    }
  }

  Name attention(const Name& input) {
    const auto perhaps_scaled = [&](const Name& value) { return one_in(2) ? scaled(value, 0.7) : value; };
    const Name bounded = node("Tanh", {input});
    const Name keys = perhaps_scaled(node("Transpose<perm = [0, 1, 3, 2]>", {perhaps_scaled(bounded)}));
    Name value = perhaps_scaled(node("MatMul", {perhaps_scaled(bounded), keys}));
    if (one_in(2)) value = node("Add", {value, weight("4,4")});
    if (one_in(3)) value = node("Where", {"bool[4]{1, 0, 1, 1}", value, number(-9)});
    return node("MatMul",
                {node(pick({"Softmax<axis = 3>", "Softmax<axis = 3>", "Softmax"}), {value}), input});
  }

  Name transposed(const Name& input) {
    const auto transpose = [&](const Name& value) {
      return node(
          fmt::format("Transpose<perm = [0, {}]>", pick({"2, 3, 1", "3, 1, 2", "1, 3, 2", "1, 2, 3"})),
          {value});
    };
    Name value = transpose(input);
    if (one_in(2)) value = affine(value);
    if (one_in(2)) value = activation(value);
    if (one_in(3)) value = node("Sub", {value, transpose(whole_.front())});
    return transpose(value);
  }

  Name reshaped(const Name& input) {
    Name value =
        node("Reshape", {input, integers(pick<Integers>({{0, -1, 4}, {-1, 4, 4}, {0, 1, 64}, {-1, 2, 8}}))});
    if (one_in(2)) value = node("Transpose<perm = [0, 2, 1]>", {value});
    if (one_in(2)) value = with_axes("Unsqueeze", value, {pick({0, 1, 3})}, 13);
    const Name batch = with_axes("Unsqueeze", emit("Gather", {emit("Shape", {input}), "int64{0}"}), {0}, 13);
    return node("Reshape", {value, emit("Concat<axis = 0>", {batch, integers({4, pick({4, -1}), 4})})});
  }

  Name no_op(const Name& input) {
    switch (below(6)) {
      case 0:
        return node(pick({"Identity", "Dropout", "Cast<to = 1>", "Concat<axis = 1>",
                          "AveragePool<kernel_shape = [1, 1]>"}),
                    {input});
      case 1:
        return node(pick({"Mul", "Div", "Add", "Sub"}), {input, number(1)});
      case 2:
        return node("Slice", {input, integers({0}), integers({1000}), integers({pick({0, 2})})});
      case 3:
        return node("Slice", {input, integers({-1}), integers({-1000}), integers({2}), integers({-1})});
      case 4:
        return node("Expand", {with_axes("ReduceMean", input, {pick({0, 2})}, 18), emit("Shape", {input})});
      default:
        return node("Add", {node("Elu", {input}), node(pick({"Elu", "Elu<alpha = 0.5>"}), {input})});
    }
  }

  Name split(const Name& input) {
    const Name parts =
        emit("SplitToSequence<axis = 2>", {input, pick({"int64{2}", "int64{3}", "int64[2]{1, 3}"})});
    return node("Concat<axis = 2>", {node("SequenceAt", {parts, pick({"int64{1}", "int64{-1}"})}),
                                     node("SequenceAt", {parts, "int64{0}"})});
  }

  // The condition is on the batch size, or on a size that is fixed.
  Name branch(const Name& input) {
    const Name size = emit("Gather", {emit("Shape", {input}), pick({"int64{0}", "int64{1}"})});
    const Name condition = emit("Greater", {size, pick({"int64{2}", "int64{5}"})});
    const auto body = [&](Name (Generator::*step)(const Name&)) {
      std::string outer = std::exchange(nodes_, "");
      const size_t escaping = escaping_.size();
      const Name result = (this->*step)(input);
      escaping_.resize(escaping);
      const Name name = fresh("g");
      return fmt::format("{} () => (float[N,4,4,4] {}) {{ {} }}", name, result,
                         std::exchange(nodes_, std::move(outer)));
    };
    const std::array bodies{body(&Generator::convolution), body(&Generator::no_op)};
    return node(fmt::format("If<then_branch = {}, else_branch = {}>", bodies[0], bodies[1]), {condition});
  }

  std::mt19937_64 random_;
  int64_t opset_;
  int count_ = 0;
  std::string nodes_;
  std::string weights_;
  /// The input of each step so far.
  std::vector<Name> whole_;
  std::vector<Name> escaping_;
};

}  // namespace

RandomGraph random_graph(uint64_t seed) { return Generator(seed).generate(); }

}  // namespace planish
