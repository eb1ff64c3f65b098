#include <cmath>

#include "graph/shapes.h"
#include "targets/litert/rules/window.h"

namespace planish::litert {
namespace {

Window pool_window(const Step& step) {
  const Window window(step, step.node.get<Shape>("kernel_shape", {}));
  if (window.rows.dilation * window.columns.dilation != 1)
    throw Obstacle("LiteRT's pools have no dilations", "use a plain pool in its place");
  return window;
}

Id pool(Step& step, Op op, Id input, const Window& window, int8_t padding) {
  const auto& [rows, columns] = window;
  return step.to.emit(
      op, {input}, with_rows(step.result_shape()),
      {pool_options,
       {padding, narrow(columns.stride), narrow(rows.stride), narrow(columns.taps), narrow(rows.taps)}});
}

bool is_never_negative(const Builder& to, Id id) {
  if (to.has_codes(id)) return to[id].quantization.zero_points[0] == -128;
  const Operator* maker = to.maker(id);
  if (!maker) return false;
  if (maker->op == Op::reshape || maker->op == Op::max_pool_2d)
    return is_never_negative(to, maker->inputs[0]);
  const auto* activation =
      maker->op == Op::conv_2d ? std::get_if<int8_t>(&maker->options.fields[3]) : nullptr;
  return maker->op == Op::relu || maker->op == Op::relu6 ||
         (activation &&
          (Activation{*activation} == Activation::relu || Activation{*activation} == Activation::relu6));
}

void max_pool(Step& step) {
  Builder& to = step.to;
  const Window window = pool_window(step);
  Id input = with_rows(to, step[0]);
  // XNNPACK pads only with zeros.
  if (!window.is_same()) input = window.padded(to, input, is_never_negative(to, input) ? 0 : -INFINITY);
  step.define(
      to.reshape(pool(step, Op::max_pool_2d, input, window, window.is_same() ? same_padding : valid_padding),
                 step.result_shape()));
}

// For each output along an axis, the taps over the count that ONNX divides by.
std::vector<float> corrections(const Window::Axis& axis, bool counts_padding) {
  std::vector<float> factors;
  for (int64_t index = 0; index < axis.output; ++index) {
    const int64_t start = index * axis.stride - axis.before;
    const int64_t count = std::min(start + axis.taps, axis.input + (counts_padding ? axis.after : 0)) -
                          (counts_padding ? start : std::max<int64_t>(start, 0));
    factors.push_back(static_cast<float>(axis.taps) / static_cast<float>(std::max<int64_t>(count, 1)));
  }
  return factors;
}

// XNNPACK has no average of integers, but it has this convolution.
Id average_in_integers(Step& step, Id input, const Window& window, const Finish& finish) {
  Builder& to = step.to;
  const auto& [rows, columns] = window;
  const int64_t channels = to.shape(input).back();
  const float scale = 1 / static_cast<float>(rows.taps * columns.taps);
  const Tensor ones = Tensor::from({1, rows.taps, columns.taps, channels},
                                   std::vector<int8_t>(rows.taps * columns.taps * channels, 1));
  const Id bias =
      to.constant(Tensor::zeros(DType::int32, {channels}), {{scale * to[input].quantization.scales[0]}, {0}});
  return to.emit(Op::depthwise_conv_2d, {window.padded(to, input), to.constant(ones, {{scale}, {0}}), bias},
                 to.result(finish, with_rows(step.result_shape())),
                 {depthwise_options, {valid_padding, narrow(columns.stride), narrow(rows.stride), 1}});
}

void average_pool(Step& step) {
  Builder& to = step.to;
  const Window window = pool_window(step);
  const bool counts_padding = step.node.get<int64_t>("count_include_pad", 0) != 0;
  std::vector<float> factors;
  const std::vector<float> across = corrections(window.columns, counts_padding);
  for (const float down : corrections(window.rows, counts_padding)) {
    for (const float factor : across) factors.push_back(down * factor);
  }
  const bool is_even = std::ranges::count(factors, 1) == std::ssize(factors);
  Id id = with_rows(to, step[0]);
  if (const Finish finish = step.finish(is_even && to.has_codes(id), false); finish.codes) {
    id = average_in_integers(step, id, window, finish);
  } else if (window.is_same() && !counts_padding) {
    id = pool(step, Op::average_pool_2d, to.floats(id), window, same_padding);
  } else {
    id = pool(step, Op::average_pool_2d, window.padded(to, to.floats(id)), window, valid_padding);
    if (!is_even)
      id = to.binary(Op::mul, id,
                     to.constant(Tensor::from({1, window.rows.output, window.columns.output, 1}, factors)));
  }
  step.define(to.reshape(id, step.result_shape()));
}

// One axis of a Resize.
struct Stretch {
  int64_t input;
  int64_t output;
  float scale;

  float source(const std::string& mode, int64_t index) const {
    const auto at = static_cast<float>(index);
    if (mode == "asymmetric") return at / scale;
    if (mode == "align_corners")
      return output == 1 ? 0 : at * static_cast<float>(input - 1) / static_cast<float>(output - 1);
    if (mode == "pytorch_half_pixel" && output == 1) return 0;
    const float centred = mode == "half_pixel_symmetric"
                              ? (static_cast<float>(input) - static_cast<float>(output) / scale) / 2
                              : 0;
    return centred + (at + 0.5F) / scale - 0.5F;
  }
  bool is_exact() const { return scale == static_cast<float>(output) / static_cast<float>(input); }
};

Integers nearest_positions(const Stretch& stretch, const std::string& mode, const std::string& rounding) {
  Integers positions;
  for (int64_t index = 0; index < stretch.output; ++index) {
    const float at = stretch.source(mode, index);
    const float rounded = rounding == "floor"               ? std::floor(at)
                          : rounding == "ceil"              ? std::ceil(at)
                          : rounding == "round_prefer_ceil" ? std::floor(at + 0.5F)
                                                            : std::ceil(at - 0.5F);
    positions.push_back(std::clamp<int64_t>(static_cast<int64_t>(rounded), 0, stretch.input - 1));
  }
  return positions;
}

bool repeats_evenly(const Stretch& stretch, const Integers& positions) {
  const int64_t factor = stretch.output / stretch.input;
  return std::has_single_bit(static_cast<uint64_t>(factor)) && stretch.output % stretch.input == 0 &&
         std::ranges::equal(positions, ascending(positions.size()),
                            [=](int64_t found, int64_t index) { return found == index / factor; });
}

// Along one axis, for what the file's own operator does not do.
Id interpolate(Builder& to, Id id, int64_t axis, const Stretch& stretch, const std::string& mode) {
  Integers lower;
  Integers upper;
  std::vector<float> shares;
  for (int64_t index = 0; index < stretch.output; ++index) {
    const float at = std::clamp(stretch.source(mode, index), 0.0F, static_cast<float>(stretch.input - 1));
    lower.push_back(static_cast<int64_t>(at));
    upper.push_back(std::min(lower.back() + 1, stretch.input - 1));
    shares.push_back(at - std::floor(at));
  }
  Shape along(to.rank(id), 1);
  along[axis] = stretch.output;
  const Id first = to.gather(to.floats(id), axis, to.indices(lower));
  const Id rise = to.binary(Op::sub, to.gather(to.floats(id), axis, to.indices(upper)), first);
  return to.binary(Op::add, first, to.binary(Op::mul, rise, to.constant(Tensor::from(along, shares))));
}

// By the axes of the step's own operand.
std::vector<Stretch> stretches_of(const Step& step) {
  const Shape input = step.to.shape(step[0]);
  const Shape output = step.result_shape();
  const auto rank = std::ssize(input);
  std::vector<Stretch> stretches;
  stretches.reserve(rank);
  for (int64_t axis = 0; axis < rank; ++axis)
    stretches.push_back(
        {input[axis], output[axis], static_cast<float>(output[axis]) / static_cast<float>(input[axis])});
  const Tensor* scales = step.node.constant_input(2);
  const auto axes = step.node.get<Integers>("axes", ascending(rank));
  for (int64_t index = 0; scales && index < scales->size(); ++index) {
    int64_t axis = from_front(axes.at(index), rank);
    if (step.node.domain == channels_last_domain && axis > 0) axis = axis == 1 ? rank - 1 : axis - 1;
    stretches[axis].scale = scales->values<float>()[index];
  }
  return stretches;
}

void resize(Step& step) {
  Builder& to = step.to;
  const Node& node = step.node;
  const auto kind = node.get<std::string>("mode", "nearest");
  const auto mode = node.get<std::string>("coordinate_transformation_mode", "half_pixel");
  const std::vector<Stretch> stretches = stretches_of(step);
  const auto shrinks = [](const Stretch& stretch) { return stretch.scale < 1; };
  if (kind == "cubic" || mode.starts_with("tf_") ||
      node.get<std::string>("keep_aspect_ratio_policy", "stretch") != "stretch" ||
      (kind == "linear" && node.get<int64_t>("antialias", 0) != 0 && std::ranges::any_of(stretches, shrinks)))
    throw Obstacle("LiteRT resizes only by the nearest pixel or bilinearly, without cropping or antialiasing",
                   "use one of those");
  const auto rounding = node.get<std::string>("nearest_mode", "round_prefer_floor");
  const Shape shape = with_rows(step.result_shape());
  const auto suits_operator = [&](const Stretch& stretch) {
    return kind == "nearest" ? repeats_evenly(stretch, nearest_positions(stretch, mode, rounding))
                             : stretch.is_exact() && (stretch.output > 1 || stretch.input == 1);
  };
  Id id = step[0];
  if (node.domain == channels_last_domain && std::ranges::all_of(stretches, suits_operator)) {
    // An average of codes is rounded, which only a Q after it allows.
    if (kind == "linear" && wanted_codes(*node.output()) != to[id].quantization) id = to.floats(id);
    const std::vector inputs{with_rows(to, id), to.indices({shape[1], shape[2]})};
    const Options corners{bilinear_options,
                          {{},
                           {},
                           static_cast<int8_t>(mode == "align_corners"),
                           static_cast<int8_t>(mode.find("half_pixel") != std::string::npos)}};
    id = kind == "nearest" ? to.emit(Op::resize_nearest_neighbor, inputs, shape, {nearest_options})
                           : to.emit(Op::resize_bilinear, inputs, shape, corners);
    if (kind == "linear") to.file().operators.back().version = 3;
    return step.define(to.reshape(id, step.result_shape()));
  }
  for (int64_t axis = 0; axis < std::ssize(stretches); ++axis) {
    const Stretch& stretch = stretches[axis];
    if (stretch.scale == 1) continue;
    id = kind == "nearest" ? to.gather(id, axis, to.indices(nearest_positions(stretch, mode, rounding)))
                           : interpolate(to, id, axis, stretch, mode);
  }
  step.define(id);
}

void depth_to_space(Step& step) {
  Builder& to = step.to;
  require_channels_last(step.node);
  const auto block = step.node.get<int64_t>("blocksize", 1);
  const Shape shape = step.result_shape();
  if (step.node.get<std::string>("mode", "DCR") == "DCR")
    return step.define(
        to.emit(Op::depth_to_space, {step[0]}, shape, {depth_to_space_options, {narrow(block)}}));
  const Id split =
      to.reshape(step[0], {shape[0] * shape[1] / block, shape[2] / block, shape[3], block, block});
  step.define(to.reshape(to.transpose(split, {0, 3, 1, 4, 2}), shape));
}

void space_to_depth(Step& step) {
  require_channels_last(step.node);
  step.define(step.to.emit(Op::space_to_depth, {step[0]}, step.result_shape(),
                           {space_to_depth_options, {narrow(step.node.get<int64_t>("blocksize", 1))}}));
}

}  // namespace

Rules spatial_rules() {
  return {{"MaxPool", max_pool},
          {"AveragePool", average_pool},
          {"Resize", resize},
          {"DepthToSpace", depth_to_space},
          {"SpaceToDepth", space_to_depth}};
}

}  // namespace planish::litert
