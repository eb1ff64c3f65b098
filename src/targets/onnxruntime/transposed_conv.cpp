#include "rewrite/rewriter.h"
#include "targets/onnxruntime/target.h"

// Along each axis, out[stride * i + r] is the sum over t of in[i + t] * w[r + pad - stride * t]. For each
// remainder r that is an ordinary convolution, which has an integer kernel where ConvTranspose has none.

namespace planish {
namespace {

struct Axis {
  int64_t taps;
  int64_t stride;
  int64_t pad;

  /// How far t reaches below and above zero.
  int64_t before() const { return (taps - 1 - pad) / stride; }
  int64_t after() const { return (stride - 1 + pad) / stride; }
  int64_t window() const { return before() + 1 + after(); }
  /// The original tap for a remainder and a place in the window; -1 if there is none.
  int64_t tap(int64_t remainder, int64_t place) const {
    const int64_t found = remainder + pad - stride * (place - before());
    return found < taps ? std::max<int64_t>(found, -1) : -1;
  }
};

using Axes = std::array<Axis, 2>;

Verdict find_axes(const Node& node, const Tensor& weights) {
  if (weights.dtype() != DType::float32 || weights.rank() != 4) return Verdict::unrelated();
  const auto strides = node.get<Shape>("strides", {1, 1});
  const auto pads = node.get<Shape>("pads", {0, 0, 0, 0});
  const auto extra = node.get<Shape>("output_padding", {0, 0});
  if (strides.size() != 2 || pads.size() != 4 || extra.size() != 2 || strides[0] != strides[1] ||
      strides[0] < 1 || node.get<int64_t>("group", 1) != 1 ||
      node.get<Shape>("dilations", {1, 1}) != Shape{1, 1} || node.find<Shape>("output_shape") ||
      node.get<std::string>("auto_pad", "NOTSET") != "NOTSET") {
    return Verdict::refuse(Why::unsupported_attribute,
                           "it needs one group, equal strides, no dilation and explicit pads");
  }
  Axes axes{};
  double growth = 1;
  for (size_t index = 0; index < axes.size(); ++index) {
    const Axis& axis = axes[index] = {weights.shape()[index + 2], strides[index], pads[index]};
    if (axis.pad < 0 || axis.pad >= axis.taps ||
        axis.taps + extra[index] - axis.pad - pads[index + 2] != axis.stride) {
      return Verdict::refuse(Why::changes_shape, "its output is not exactly {} times the size of its input",
                             axis.stride);
    }
    growth *= static_cast<double>(axis.window() * axis.stride) / static_cast<double>(axis.taps);
  }
  // That of the usual 4 x 4 kernel with stride 2, which INT8 still repays.
  constexpr double most_growth = 2.25;
  if (growth > most_growth)
    return Verdict::refuse(Why::too_large, "as a Conv it would take {:.2f} times the work", growth);
  return Verdict::accept(axes);
}

// From [in, out, ky, kx] to [(ry, rx, out), in, window y, window x].
Tensor weights_by_remainder(const Tensor& weights, const Axes& axes) {
  const auto& [y, x] = axes;
  const int64_t inputs = weights.shape()[0];
  const int64_t outputs = weights.shape()[1];
  Tensor result =
      Tensor::empty(DType::float32, {y.stride * x.stride * outputs, inputs, y.window(), x.window()});
  const auto from = weights.values<float>();
  auto next = result.mutable_values<float>().begin();
  for (int64_t channel = 0; channel < result.shape()[0]; ++channel) {
    const int64_t cell = channel / outputs;
    for (int64_t input = 0; input < inputs; ++input) {
      for (int64_t place = 0; place < y.window() * x.window(); ++place) {
        const int64_t row = y.tap(cell / x.stride, place / x.window());
        const int64_t column = x.tap(cell % x.stride, place % x.window());
        *next++ = row < 0 || column < 0
                      ? 0
                      : from[((input * outputs + channel % outputs) * y.taps + row) * x.taps + column];
      }
    }
  }
  return result;
}

}  // namespace

Pattern transposed_conv_as_conv() {
  const Capture input{"input"};
  const Capture weights{"weights"};
  const Capture bias{"bias"};
  return Pattern("transposed-conv-as-conv",
                 op("ConvTranspose", {input, constant().as(weights), optional_operand(constant().as(bias))}))
      .check([=](const Match& match) { return find_axes(match.root(), match.constant(weights)); })
      .replace([=](const Match& match, Rewriter& rewriter) {
        const auto& [y, x] = match.finding<Axes>();
        Values inputs{&match[input], rewriter.constant(weights_by_remainder(match.constant(weights), {y, x}),
                                                       match[weights])};
        if (match.has(bias))
          inputs.push_back(rewriter.constant(
              concatenate(std::vector(y.stride * x.stride, match.constant(bias))), match[bias]));
        const Operation conv{.op = "Conv",
                             .attributes = {{"pads", Shape{y.before(), x.before(), y.after(), x.after()}}},
                             .name = match.root().name};
        const Value* cells = rewriter.node(conv, inputs, 1).output();
        return Values{y.stride == 1 ? cells
                                    : rewriter.op("DepthToSpace", {cells}, {{"blocksize", y.stride}})};
      });
}

}  // namespace planish
