#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace planish {

using Shape = std::vector<int64_t>;

/// Throws if a dimension is negative or the count overflows.
int64_t element_count(const Shape& shape);

/// Bytes of a packed tensor.
size_t byte_size(DType dtype, const Shape& shape);

/// "[1, 3, 224, 224]"
std::string to_string(const Shape& shape);

/// A dense row-major array. Copies share their elements, so fill a tensor before passing it on and
/// never change it afterwards.
class Tensor {
 public:
  Tensor() = default;

  /// Elements are left uninitialized.
  static Tensor empty(DType dtype, Shape shape);
  static Tensor zeros(DType dtype, Shape shape);
  static Tensor strings(Shape shape, std::vector<std::string> values);

  /// Uses `bytes` in place and keeps `owner` alive. Copies them only if they are misaligned.
  static Tensor view(DType dtype, Shape shape, std::span<const std::byte> bytes,
                     std::shared_ptr<const void> owner);

  template <typename T>
  static Tensor from(Shape shape, const std::vector<T>& values) {
    Tensor tensor = empty(dtype_of<T>(), std::move(shape));
    tensor.require_size(values.size());
    std::ranges::copy(values, tensor.mutable_values<T>().begin());
    return tensor;
  }
  template <typename T>
  static Tensor vector(const std::vector<T>& values) {
    return from<T>({std::ssize(values)}, values);
  }
  template <typename T>
  static Tensor scalar(T value) {
    return from<T>({}, {value});
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t rank() const { return std::ssize(shape_); }
  int64_t size() const { return size_; }

  /// Empty for strings.
  std::span<const std::byte> bytes() const { return bytes_; }
  std::span<std::byte> mutable_bytes() { return {const_cast<std::byte*>(bytes_.data()), bytes_.size()}; }

  template <typename T>
  std::span<const T> values() const {
    require_dtype(dtype_of<T>());
    return {reinterpret_cast<const T*>(bytes_.data()), static_cast<size_t>(size_)};
  }
  template <typename T>
  std::span<T> mutable_values() {
    return {const_cast<T*>(values<T>().data()), static_cast<size_t>(size_)};
  }
  const std::vector<std::string>& string_values() const;

  /// Converts between numeric types; floats are truncated and saturated when they become integers.
  Tensor cast(DType dtype) const;
  std::vector<double> to_doubles() const;
  std::vector<int64_t> to_int64s() const;

  /// The same elements under another shape.
  Tensor reshaped(Shape shape) const;

  /// Rows [first, first + count) of the first axis, sharing their elements.
  Tensor rows(int64_t first, int64_t count) const;

  /// Same type, shape and bits.
  bool operator==(const Tensor& other) const;

 private:
  Tensor(DType dtype, Shape shape);
  void require_dtype(DType dtype) const;
  void require_size(size_t size) const;

  DType dtype_ = DType::undefined;
  Shape shape_;
  int64_t size_ = 0;
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

/// As ONNX's Transpose, for elements of whole bytes.
Tensor transposed(const Tensor& tensor, const std::vector<int64_t>& order);

/// `items` in that order: the shape of a transposed tensor, for one.
template <typename T>
std::vector<T> reordered(const std::vector<T>& items, const std::vector<int64_t>& order) {
  std::vector<T> result(order.size());
  std::ranges::transform(order, result.begin(), [&](int64_t position) { return items.at(position); });
  return result;
}

/// The orders that take NCHW to NHWC, and back.
inline const std::vector<int64_t> to_channels_last{0, 2, 3, 1};
inline const std::vector<int64_t> to_channels_first{0, 3, 1, 2};

/// Joins tensors along the first axis; their other dimensions and types must agree.
Tensor concatenate(std::span<const Tensor> parts);

}  // namespace planish
