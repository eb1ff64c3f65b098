#include "runtime/onnxruntime/values.h"

namespace planish::ort {
namespace {

// The runtime numbers types as ONNX does up to float4e2m1. It then has the 2-bit types, and float8e8m0 last.
constexpr auto late_types = std::to_array({DType::uint2, DType::int2, DType::float8e8m0});
constexpr int first_late_type = static_cast<int>(DType::float4e2m1) + 1;

DType to_dtype(ONNXTensorElementDataType type) {
  const int late = static_cast<int>(type) - first_late_type;
  return late >= 0 && late < std::ssize(late_types) ? late_types[late] : dtype_from_onnx(type);
}

ONNXTensorElementDataType to_element_type(DType dtype) {
  const auto late = std::ranges::find(late_types, dtype);
  return static_cast<ONNXTensorElementDataType>(
      late == late_types.end() ? static_cast<int>(dtype) : first_late_type + (late - late_types.begin()));
}

Shape dimensions(const OrtTensorTypeAndShapeInfo* info) {
  Shape shape(get<size_t>(api().GetDimensionsCount, info));
  check(api().GetDimensions(info, shape.data(), shape.size()));
  return shape;
}

// Before release 24 a scalar looks like a tensor of unknown rank, and the weaker claim is the safe one.
bool is_scalar([[maybe_unused]] const OrtTensorTypeAndShapeInfo* dimensionless) {
#if ORT_API_VERSION >= 24
  if (library().release >= 24) return api().TensorTypeAndShape_HasShape(dimensionless);
#endif
  return false;
}

TensorType read_type(const OrtTypeInfo* type) {
  if (get<ONNXType>(api().GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) return {};
  const auto* info = get<const OrtTensorTypeAndShapeInfo*>(api().CastTypeInfoToTensorInfo, type);
  const DType dtype = to_dtype(get<ONNXTensorElementDataType>(api().GetTensorElementType, info));
  Dims dims = to_dims(dimensions(info));
  if (dims.empty() && !is_scalar(info)) return {.dtype = dtype};
  std::vector<const char*> symbols(dims.size());
  check(api().GetSymbolicDimensions(info, symbols.data(), symbols.size()));
  for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis].symbol = symbols[axis];
  return {dtype, std::move(dims)};
}

std::vector<Port> read_ports(const OrtSession* session, auto get_count, auto get_name, auto get_type) {
  std::vector<Port> ports(get<size_t>(get_count, session));
  for (size_t index = 0; index < ports.size(); ++index) {
    ports[index] = {take_text(get<char*>(get_name, session, index, allocator())),
                    read_type(create(api().ReleaseTypeInfo, get_type, session, index).get())};
  }
  return ports;
}

Metadata read_metadata(const OrtSession* session) {
  const auto model = create(api().ReleaseModelMetadata, api().SessionGetModelMetadata, session);
  char** keys = nullptr;
  const auto count =
      get<int64_t>(api().ModelMetadataGetCustomMetadataMapKeys, model.get(), allocator(), &keys);
  Metadata metadata;
  for (char* owned_key : std::span(keys, count)) {
    const std::string key = take_text(owned_key);
    char* value =
        get<char*>(api().ModelMetadataLookupCustomMetadataMap, model.get(), allocator(), key.c_str());
    // A key with a null character in it cannot be looked up.
    if (value != nullptr) metadata[key] = take_text(value);
  }
  check(api().AllocatorFree(allocator(), static_cast<void*>(keys)));
  return metadata;
}

Owned<OrtValue> strings_to_value(const Tensor& tensor) {
  auto value = create(api().ReleaseValue, api().CreateTensorAsOrtValue, allocator(), tensor.shape().data(),
                      tensor.shape().size(), ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  size_t index = 0;
  for (const std::string& text : tensor.string_values()) {
    std::ranges::copy(
        text, get<char*>(api().GetResizedStringTensorElementBuffer, value.get(), index++, text.size()));
  }
  return value;
}

Tensor strings_to_tensor(const OrtValue* value, Shape shape) {
  std::vector<std::string> texts(element_count(shape));
  for (size_t index = 0; index < texts.size(); ++index) {
    texts[index].resize(get<size_t>(api().GetStringTensorElementLength, value, index));
    check(api().GetStringTensorElement(value, texts[index].size(), index, texts[index].data()));
  }
  return Tensor::strings(std::move(shape), std::move(texts));
}

}  // namespace

Signature read_signature(const OrtSession* session) {
  return {
      read_ports(session, api().SessionGetInputCount, api().SessionGetInputName,
                 api().SessionGetInputTypeInfo),
      read_ports(session, api().SessionGetOutputCount, api().SessionGetOutputName,
                 api().SessionGetOutputTypeInfo),
      read_metadata(session),
  };
}

Shape shape_of(const OrtValue* value) {
  return dimensions(create(api().ReleaseTensorTypeAndShapeInfo, api().GetTensorTypeAndShape, value).get());
}

Owned<OrtValue> to_value(const Tensor& tensor) {
  if (tensor.dtype() == DType::string) return strings_to_value(tensor);
  const auto* memory = get<const OrtMemoryInfo*>(api().AllocatorGetInfo, allocator());
  // The runtime never writes to inputs or initializers.
  return create(api().ReleaseValue, api().CreateTensorWithDataAsOrtValue, memory,
                const_cast<std::byte*>(tensor.bytes().data()), tensor.bytes().size(), tensor.shape().data(),
                tensor.shape().size(), to_element_type(tensor.dtype()));
}

Tensor to_tensor(Owned<OrtValue> value, DType dtype, const Feed& feed) {
  if (dtype == DType::undefined) return {};
  Shape shape = shape_of(value.get());
  if (dtype == DType::string) return strings_to_tensor(value.get(), std::move(shape));
  const std::span bytes(static_cast<const std::byte*>(get<void*>(api().GetTensorMutableData, value.get())),
                        byte_size(dtype, shape));
  // An output keeps its session's whole memory arena alive, which costs more than a small copy.
  if (bytes.size() <= 4096) {
    Tensor copy = Tensor::empty(dtype, std::move(shape));
    std::ranges::copy(bytes, copy.mutable_bytes().begin());
    return copy;
  }
  // An input that is also an output comes back as the caller's own memory.
  for (const Tensor& input : feed) {
    if (input.bytes().data() != bytes.data()) continue;
    return Tensor::view(dtype, std::move(shape), bytes, std::make_shared<const Feed>(feed));
  }
  return Tensor::view(dtype, std::move(shape), bytes, std::move(value));
}

}  // namespace planish::ort
