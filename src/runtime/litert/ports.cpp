#include "runtime/litert/ports.h"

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

// ONNX's uint8 codes are stored as int8.
float code_shift(DType shown, const FileTensor& stored) {
  return shown == DType::uint8 && stored.dtype == DType::int8 ? -128 : 0;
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

Tensor to_stored(const File& file, const FilePort& input, const Tensor& given) {
  const FileTensor& stored = file.tensors[input.tensor];
  Tensor tensor = input.transposed ? transposed(given, to_channels_last) : given;
  if (is_float(given.dtype()) && stored.quantization && !is_float(stored.dtype)) {
    const float scale = stored.quantization.scales[0];
    const auto zero = static_cast<float>(stored.quantization.zero_points[0]);
    tensor = map_floats(tensor, [=](float value) { return std::nearbyint(value / scale) + zero; });
  } else if (const float shift = code_shift(given.dtype(), stored); shift != 0) {
    tensor = map_floats(tensor, [=](float code) { return code + shift; });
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
  } else if (const float shift = code_shift(shown, stored); shift != 0) {
    tensor = map_floats(tensor, [=](float code) { return code - shift; });
  }
  return tensor.cast(shown);
}

}  // namespace planish::litert
