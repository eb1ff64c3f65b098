#include "runtime/litert/ports.h"

#include <fmt/ranges.h>

#include <cmath>

namespace planish::litert {
namespace {

DType shown_type(const File& file, const FilePort& port, bool is_output) {
  const FileTensor& stored = file.tensors[port.tensor];
  if (port.source_type != DType::undefined) return port.source_type;
  return is_output && stored.quantization ? DType::float32 : stored.dtype;
}

std::vector<Port> shown_ports(const File& file, const std::vector<FilePort>& ports, bool are_outputs) {
  std::vector<Port> shown;
  for (const FilePort& port : ports) {
    const Dims dims = to_dims(file.tensors[port.tensor].free_shape);
    shown.push_back(
        {port.name,
         {shown_type(file, port, are_outputs), port.transposed ? reordered(dims, to_channels_first) : dims}});
  }
  return shown;
}

template <typename Convert>
Tensor map_floats(const Tensor& tensor, const Convert& convert) {
  const Tensor floats = tensor.cast(DType::float32);
  Tensor result = Tensor::empty(DType::float32, tensor.shape());
  std::ranges::transform(floats.values<float>(), result.mutable_values<float>().begin(), convert);
  return result;
}

}  // namespace

Signature signature_of(const File& file) {
  return {shown_ports(file, file.inputs, false), shown_ports(file, file.outputs, true), file.metadata};
}

InputShapes shapes_to_time(const File& file, const InputShapes& given) {
  const std::vector<Port> inputs = signature_of(file).inputs;
  InputShapes shapes = given;
  for (const auto& [name, shape] : given) require_input_shape(inputs, name, shape);
  for (const FilePort& port : file.inputs) {
    const Shape& own = file.tensors[port.tensor].shape;
    shapes.try_emplace(port.name, port.transposed ? reordered(own, to_channels_first) : own);
  }
  return shapes;
}

// It would draw integers up to 99, which are no valid ids of a token's type, for one.
std::vector<std::string> input_flags(const File& file, const InputShapes& shapes) {
  std::vector<std::string> names;
  std::vector<std::string> sizes;
  std::vector<std::string> ranges;
  for (const FilePort& port : file.inputs) {
    const FileTensor& tensor = file.tensors[port.tensor];
    names.push_back(tensor.name);
    sizes.push_back(fmt::format("{}", fmt::join(port.transposed ? tensor.shape : shapes.at(port.name), ",")));
    // That flag splits at colons.
    if (is_integer(tensor.dtype) && bit_width(tensor.dtype) >= 32 &&
        tensor.name.find(':') == std::string::npos)
      ranges.push_back(tensor.name + ",0,1");
  }
  if (ranges.empty() && shapes == shapes_to_time(file, {})) return {};
  std::vector flags{fmt::format("--input_layer={}", fmt::join(names, ",")),
                    fmt::format("--input_layer_shape={}", fmt::join(sizes, ":"))};
  if (!ranges.empty()) flags.push_back(fmt::format("--input_layer_value_range={}", fmt::join(ranges, ":")));
  return flags;
}

Tensor to_stored(const File& file, const FilePort& input, const Tensor& given) {
  const FileTensor& stored = file.tensors[input.tensor];
  Tensor tensor = input.transposed ? transposed(given, to_channels_last) : given;
  if (is_float(given.dtype()) && stored.quantization && !is_float(stored.dtype)) {
    const float scale = stored.quantization.scales[0];
    const auto zero = static_cast<float>(stored.quantization.zero_points[0]);
    tensor = map_floats(tensor, [=](float value) { return std::nearbyint(value / scale) + zero; });
  }
  return tensor.cast(stored.dtype);
}

Tensor from_stored(const File& file, const FilePort& output, const Tensor& found) {
  const FileTensor& stored = file.tensors[output.tensor];
  const DType shown = shown_type(file, output, true);
  Tensor tensor = output.transposed ? transposed(found, to_channels_first) : found;
  if (is_float(shown) && stored.quantization && !is_float(stored.dtype)) {
    const float scale = stored.quantization.scales[0];
    const auto zero = static_cast<float>(stored.quantization.zero_points[0]);
    tensor = map_floats(tensor, [=](float code) { return (code - zero) * scale; });
  }
  return tensor.cast(shown);
}

}  // namespace planish::litert
