#include "targets/litert/lowering.h"
#include "targets/litert/rules/operands.h"
#include "targets/litert/rules/window.h"

namespace planish::litert {
namespace {

Id with_two_spatial_axes(Builder& to, Id weights) {
  Shape shape = to.shape(weights);
  if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
  return to.reshape(weights, shape);
}

Window window_of(const Step& step) {
  const Shape weights = step.to.shape(step[1]);
  return {step, {weights.begin() + 2, weights.end()}};
}

Id emit(Builder& to, const Window& window, const Operands& layer, const Shape& shape, int64_t groups,
        bool is_depthwise) {
  const auto& [rows, columns] = window;
  Options options{
      is_depthwise ? depthwise_options : conv_options,
      {window.is_same() ? same_padding : valid_padding, narrow(columns.stride), narrow(rows.stride),
       static_cast<int8_t>(layer.finish.activation), narrow(columns.dilation), narrow(rows.dilation)}};
  if (is_depthwise) options.fields.insert(options.fields.begin() + 3, narrow(shape.back() / groups));
  const Id input = window.is_same() ? layer.input : window.padded(to, layer.input);
  const Id result = to.emit(is_depthwise ? Op::depthwise_conv_2d : Op::conv_2d,
                            {input, layer.weights, layer.bias}, to.result(layer.finish, shape), options);
  const bool is_dynamic = to.has_codes(layer.weights) && !layer.finish.codes;
  int32_t& version = to.file().operators.back().version;
  version = std::max(version, is_depthwise ? (rows.dilation * columns.dilation > 1 ? 2 : 1)
                              : groups > 1 ? 6
                              : is_dynamic ? 5
                                           : 1);
  return result;
}

// Each row of the 8-bit weights is placed at `offset` in a row of zeros.
Tensor widened_rows(const Tensor& weights, const Shape& shape, int64_t offset) {
  Tensor wide = Tensor::zeros(weights.dtype(), shape);
  const int64_t own = weights.shape()[2] * weights.shape()[3];
  for (int64_t row = 0; row < shape[0] * shape[1]; ++row)
    std::ranges::copy(weights.bytes().subspan(row * own, own),
                      wide.mutable_bytes().begin() + row * shape[2] * shape[3] + offset);
  return wide;
}

// Integer kernels take 8 channels at a time, so a stem on 3 wastes most of its work. Pixels that one stride
// passes over lie side by side in memory, and can be read as one pixel with all their channels.
void merge_pixels(Builder& to, Window& window, Operands& layer) {
  constexpr int64_t most_channels = 4;
  Window::Axis& columns = window.columns;
  const int64_t count = columns.stride;
  const Shape input = to.shape(layer.input);
  const FileTensor weights = to[layer.weights];
  if (!weights.quantization || input[3] > most_channels || count == 1 || columns.dilation != 1 ||
      input[2] % count != 0)
    return;
  const int64_t lead = (count - columns.before % count) % count;
  columns = {.input = input[2] / count,
             .output = columns.output,
             .taps = (lead + columns.taps + count - 1) / count,
             .before = (columns.before + lead) / count};
  const Shape shape{weights.shape[0], weights.shape[1], columns.taps, count * input[3]};
  layer.weights = to.constant(widened_rows(*weights.data, shape, lead * input[3]), weights.quantization);
  layer.input = to.reshape(layer.input, {input[0], input[1], columns.input, shape[3]});
}

bool is_quicker_in_parts(const Builder& to, const Window& window, const Operands& layer) {
  const auto& [rows, columns] = window;
  return !layer.finish.codes && to[layer.weights].data &&
         to.shape(layer.weights)[3] == to.shape(layer.input)[3] &&
         rows.taps * columns.taps > most_depthwise_taps && 2 * columns.taps <= most_depthwise_taps &&
         rows.taps % 2 == 1 && rows.stride == 1 && rows.dilation == 1 && window.is_same();
}

// The sum of a convolution for each two rows that lie equally far from the middle, so that all are padded
// alike.
Id in_parts(Builder& to, const Window& window, const Operands& layer, const Shape& shape) {
  const int64_t middle = window.rows.taps / 2;
  const Tensor rows = to[layer.weights].data->reshaped({window.rows.taps, window.columns.taps, shape[3]});
  std::vector<Integers> parts;
  for (int64_t reach = 1; reach <= middle; ++reach) parts.push_back({middle - reach, middle + reach});
  if (3 * window.columns.taps <= most_depthwise_taps) {
    parts[0] = {middle - 1, middle, middle + 1};
  } else {
    parts.push_back({middle});
  }
  const Id no_bias = to.constant(Tensor::zeros(DType::float32, {shape[3]}));
  std::optional<Id> sum;
  for (const Integers& part : parts) {
    std::vector<Tensor> picked;
    for (const int64_t row : part) picked.push_back(rows.rows(row, 1));
    Window own = window;
    own.rows.taps = std::ssize(part);
    own.rows.dilation = part.size() > 1 ? part[1] - part[0] : 1;
    own.rows.before = middle - part[0];
    const Id weights =
        to.constant(concatenate(picked).reshaped({1, own.rows.taps, own.columns.taps, shape[3]}));
    const Id result =
        emit(to, own, {layer.input, weights, sum ? no_bias : layer.bias}, shape, shape[3], true);
    sum = sum ? to.binary(Op::add, *sum, result, &part == &parts.back() ? layer.finish : Finish{}) : result;
  }
  return *sum;
}

void convolution(Step& step) {
  Builder& to = step.to;
  Window window = window_of(step);
  const auto groups = step.node.get<int64_t>("group", 1);
  const bool is_depthwise = groups > 1 && groups == to.shape(step[0]).back();
  const Id filters = to.transpose(with_two_spatial_axes(to, step[1]),
                                  is_depthwise ? Integers{1, 2, 3, 0} : to_channels_last);
  Operands layer = operands_of(step, with_rows(to, step[0]), filters, is_depthwise ? 3 : 0,
                               optional_operand(step, 2), groups == 1);
  if (groups == 1) merge_pixels(to, window, layer);
  const Shape shape = with_rows(step.result_shape());
  const Id result = is_depthwise && is_quicker_in_parts(to, window, layer)
                        ? in_parts(to, window, layer, shape)
                        : emit(to, window, layer, shape, groups, is_depthwise);
  step.define(to.reshape(result, step.result_shape()));
}

// It is computed without padding, which is then cut off.
void transposed_convolution(Step& step) {
  Builder& to = step.to;
  const auto [rows, columns] = window_of(step);
  if (step.node.get<int64_t>("group", 1) != 1 || rows.dilation * columns.dilation != 1)
    throw Obstacle("LiteRT has neither groups nor dilations in it", "use a Resize and a Conv in its place");
  const Id filters = to.transpose(with_two_spatial_axes(to, step[1]), {1, 2, 3, 0});
  const auto [input, weights, bias, finish] =
      operands_of(step, with_rows(to, step[0]), filters, 0, optional_operand(step, 2));
  const Shape shape = with_rows(step.result_shape());
  const auto full = [](const Window::Axis& axis) {
    return std::max((axis.input - 1) * axis.stride + axis.taps, axis.before + axis.output);
  };
  const Shape uncut{shape[0], full(rows), full(columns), shape[3]};
  const Id result = to.emit(
      Op::transpose_conv, {to.indices(uncut), weights, input, bias}, to.result(finish, uncut),
      {transpose_conv_options,
       {valid_padding, narrow(columns.stride), narrow(rows.stride), static_cast<int8_t>(finish.activation)}});
  to.file().operators.back().version = finish.activation == Activation::none ? 3 : 4;
  step.define(to.reshape(to.slice(result, {0, rows.before, columns.before, 0}, shape), step.result_shape()));
}

}  // namespace

Rules convolution_rules() { return {{"Conv", convolution}, {"ConvTranspose", transposed_convolution}}; }

}  // namespace planish::litert
