#include <bit>
#include <cstring>

#include "base/error.h"
#include "graph/proto.h"

namespace planish {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores raw data in little-endian order");

// Each entry of a typed field holds one unit of `unit_bytes` in its low bytes.
template <typename Field>
Tensor from_field(const Field& field, DType dtype, const Shape& shape, size_t unit_bytes) {
  if (const size_t needed = byte_size(dtype, shape); field.size() * unit_bytes != needed) {
    fail("{} {} takes {} bytes, found {}", to_string(dtype), to_string(shape), needed,
         field.size() * unit_bytes);
  }
  Tensor tensor = Tensor::empty(dtype, shape);
  std::byte* next = tensor.mutable_bytes().data();
  for (const auto entry : field) {
    std::memcpy(next, &entry, unit_bytes);
    next += unit_bytes;
  }
  return tensor;
}

Tensor take_elements(onnx::TensorProto& proto, const ExternalReader& external) {
  const DType dtype = dtype_from_onnx(proto.data_type());
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) return external(proto, dtype, shape);
  if (dtype == DType::string)
    return Tensor::strings(shape, {proto.string_data().begin(), proto.string_data().end()});
  if (proto.has_raw_data()) {
    const auto bytes = std::make_shared<const std::string>(std::move(*proto.mutable_raw_data()));
    return Tensor::view(dtype, shape, std::as_bytes(std::span(*bytes)), bytes);
  }
  switch (dtype) {
    case DType::undefined:
      fail("it has no element type");
    case DType::float32:
    case DType::complex64:
      return from_field(proto.float_data(), dtype, shape, 4);
    case DType::float64:
    case DType::complex128:
      return from_field(proto.double_data(), dtype, shape, 8);
    case DType::int64:
      return from_field(proto.int64_data(), dtype, shape, 8);
    case DType::uint32:
    case DType::uint64:
      return from_field(proto.uint64_data(), dtype, shape, bit_width(dtype) / 8);
    default:
      return from_field(proto.int32_data(), dtype, shape, std::max(1, bit_width(dtype) / 8));
  }
}

}  // namespace

Tensor read_tensor(onnx::TensorProto& proto, const ExternalReader& external) {
  try {
    Tensor tensor = take_elements(proto, external);
    onnx::TensorProto extras;
    if (proto.has_name()) extras.set_name(proto.name());
    if (proto.has_doc_string()) extras.set_doc_string(proto.doc_string());
    extras.mutable_metadata_props()->Swap(proto.mutable_metadata_props());
    proto = std::move(extras);
    return tensor;
  } catch (const Error& error) {
    fail("tensor '{}': {}", proto.name(), error.what());
  }
}

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int32_t>(tensor.dtype()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) return;
  if (tensor.dtype() == DType::string) {
    for (const std::string& text : tensor.string_values()) proto.add_string_data(text);
  } else {
    proto.mutable_raw_data()->assign(reinterpret_cast<const char*>(tensor.bytes().data()),
                                     tensor.bytes().size());
  }
}

std::string external_entry(const onnx::TensorProto& proto, std::string_view key) {
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == key) return entry.value();
  }
  return "";
}

void mark_external(onnx::TensorProto& proto,
                   const std::vector<std::pair<std::string, std::string>>& entries) {
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  proto.clear_external_data();
  for (const auto& [key, value] : entries) {
    auto& entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

TensorType read_type(const onnx::TypeProto& proto) {
  if (!proto.has_tensor_type()) return {};
  TensorType type{dtype_from_onnx(proto.tensor_type().elem_type())};
  if (!proto.tensor_type().has_shape()) return type;
  type.dims.emplace();
  for (const auto& dim : proto.tensor_type().shape().dim()) {
    // Some exporters write -1 for a free dimension.
    type.dims->push_back(
        {dim.has_dim_value() ? std::max<int64_t>(-1, dim.dim_value()) : -1, dim.dim_param()});
  }
  return type;
}

void write_type(const TensorType& type, onnx::TypeProto& proto) {
  auto& tensor = *proto.mutable_tensor_type();
  tensor.set_elem_type(static_cast<int32_t>(type.dtype));
  if (!type.dims) return;
  auto& shape = *tensor.mutable_shape();
  for (const Dim& dim : *type.dims) {
    auto& written = *shape.add_dim();
    if (dim.is_fixed()) written.set_dim_value(dim.size);
    if (!dim.symbol.empty()) written.set_dim_param(dim.symbol);
  }
}

}  // namespace planish
