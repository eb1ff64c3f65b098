#include "base/tensor.h"

#include <fmt/ranges.h>

#include <Eigen/Core>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace planish {
namespace {

template <typename Visitor>
void visit_numeric(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::float32:
      return visitor(float{});
    case DType::float64:
      return visitor(double{});
    case DType::float16:
      return visitor(Eigen::half{});
    case DType::bfloat16:
      return visitor(Eigen::bfloat16{});
    case DType::boolean:
      return visitor(bool{});
    case DType::int8:
      return visitor(int8_t{});
    case DType::int16:
      return visitor(int16_t{});
    case DType::int32:
      return visitor(int32_t{});
    case DType::int64:
      return visitor(int64_t{});
    case DType::uint8:
      return visitor(uint8_t{});
    case DType::uint16:
      return visitor(uint16_t{});
    case DType::uint32:
      return visitor(uint32_t{});
    case DType::uint64:
      return visitor(uint64_t{});
    default:
      fail("{} elements cannot be converted", to_string(dtype));
  }
}

template <typename To, typename From>
To convert(From value) {
  if constexpr (!std::is_arithmetic_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (!std::is_arithmetic_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return std::isnan(value) ? To{} : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <typename T>
std::vector<T> to_vector(const Tensor& tensor) {
  const Tensor converted = tensor.cast(dtype_of<T>());
  const auto values = converted.values<T>();
  return {values.begin(), values.end()};
}

}  // namespace

int64_t element_count(const Shape& shape) {
  // Leaves room to multiply by the bits of the widest element.
  constexpr int64_t limit = std::numeric_limits<int64_t>::max() / 256;
  int64_t count = 1;
  for (const int64_t dim : shape) {
    if (dim < 0 || __builtin_mul_overflow(count, dim, &count) || count > limit) {
      fail("{} is not a possible shape", to_string(shape));
    }
  }
  return count;
}

size_t byte_size(DType dtype, const Shape& shape) {
  return (element_count(shape) * bit_width(dtype) + 7) / 8;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {}

Tensor Tensor::empty(DType dtype, Shape shape) {
  if (dtype == DType::string) {
    std::vector<std::string> values(element_count(shape));
    return strings(std::move(shape), std::move(values));
  }
  Tensor tensor(dtype, std::move(shape));
  const size_t size = byte_size(dtype, tensor.shape_);
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would write every byte once more
  auto storage = std::make_unique_for_overwrite<std::byte[]>(size);
  tensor.bytes_ = {storage.get(), size};
  tensor.owner_ = std::move(storage);
  return tensor;
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor = empty(dtype, std::move(shape));
  std::ranges::fill(tensor.mutable_bytes(), std::byte{});
  return tensor;
}

Tensor Tensor::strings(Shape shape, std::vector<std::string> values) {
  Tensor tensor(DType::string, std::move(shape));
  tensor.require_size(values.size());
  tensor.owner_ = std::make_shared<const std::vector<std::string>>(std::move(values));
  return tensor;
}

Tensor Tensor::view(DType dtype, Shape shape, std::span<const std::byte> bytes,
                    std::shared_ptr<const void> owner) {
  if (bit_width(dtype) == 0) fail("{} elements cannot be stored as raw bytes", to_string(dtype));
  if (const size_t needed = byte_size(dtype, shape); bytes.size() != needed) {
    fail("{} {} takes {} bytes, found {}", to_string(dtype), to_string(shape), needed, bytes.size());
  }
  if (reinterpret_cast<uintptr_t>(bytes.data()) % std::clamp(bit_width(dtype) / 8, 1, 8) != 0) {
    Tensor aligned = empty(dtype, std::move(shape));
    std::ranges::copy(bytes, aligned.mutable_bytes().begin());
    return aligned;
  }
  Tensor tensor(dtype, std::move(shape));
  tensor.bytes_ = bytes;
  tensor.owner_ = std::move(owner);
  return tensor;
}

const std::vector<std::string>& Tensor::string_values() const {
  require_dtype(DType::string);
  return *static_cast<const std::vector<std::string>*>(owner_.get());
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result = empty(dtype, shape_);
  visit_numeric(dtype_, [&]<typename From>(From) {
    visit_numeric(dtype, [&]<typename To>(To) {
      // A file's booleans may hold any byte, which a C++ bool may not.
      using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
      const auto* source = reinterpret_cast<const Stored*>(bytes_.data());
      auto* destination = reinterpret_cast<To*>(result.mutable_bytes().data());
      for (int64_t i = 0; i < size_; ++i) destination[i] = convert<To>(static_cast<From>(source[i]));
    });
  });
  return result;
}

std::vector<double> Tensor::to_doubles() const { return to_vector<double>(*this); }

std::vector<int64_t> Tensor::to_int64s() const { return to_vector<int64_t>(*this); }

Tensor Tensor::reshaped(Shape shape) const {
  require_size(element_count(shape));
  Tensor result = *this;
  result.shape_ = std::move(shape);
  return result;
}

Tensor Tensor::rows(int64_t first, int64_t count) const {
  if (shape_.empty() || first < 0 || count < 0 || first + count > shape_[0]) {
    fail("a tensor of shape {} has no rows {} to {}", to_string(shape_), first, first + count - 1);
  }
  Shape shape = shape_;
  shape[0] = 1;
  const size_t row_bytes = byte_size(dtype_, shape);
  shape[0] = count;
  return view(dtype_, std::move(shape), bytes_.subspan(first * row_bytes, count * row_bytes), owner_);
}

bool Tensor::operator==(const Tensor& other) const {
  if (dtype_ != other.dtype_ || shape_ != other.shape_) return false;
  if (dtype_ == DType::string) return string_values() == other.string_values();
  return std::ranges::equal(bytes_, other.bytes_);
}

void Tensor::require_dtype(DType dtype) const {
  if (dtype != dtype_) fail("expected {} elements, found {}", to_string(dtype), to_string(dtype_));
}

void Tensor::require_size(size_t size) const {
  if (size != size_) fail("shape {} holds {} elements, found {}", to_string(shape_), size_, size);
}

Tensor concatenate(std::span<const Tensor> parts) {
  if (parts.size() == 1) return parts.front();
  if (parts.empty() || parts.front().rank() == 0) fail("only tensors with a first axis can be joined");
  const Tensor& first = parts.front();
  Shape shape = first.shape();
  shape[0] = 0;
  for (const Tensor& part : parts) {
    if (part.dtype() != first.dtype() || part.rank() != first.rank() ||
        !std::equal(shape.begin() + 1, shape.end(), part.shape().begin() + 1)) {
      fail("{} {} and {} {} cannot be joined", to_string(first.dtype()), to_string(first.shape()),
           to_string(part.dtype()), to_string(part.shape()));
    }
    shape[0] += part.shape()[0];
  }
  if (bit_width(first.dtype()) < 8) fail("{} tensors cannot be joined", to_string(first.dtype()));
  Tensor joined = Tensor::empty(first.dtype(), std::move(shape));
  auto next = joined.mutable_bytes().begin();
  for (const Tensor& part : parts) next = std::ranges::copy(part.bytes(), next).out;
  return joined;
}

}  // namespace planish
