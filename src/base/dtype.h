#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace planish {

/// Element types, numbered as in ONNX's TensorProto.
enum class DType : int32_t {
  undefined = 0,
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  string = 8,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  complex64 = 14,
  complex128 = 15,
  bfloat16 = 16,
  float8e4m3fn = 17,
  float8e4m3fnuz = 18,
  float8e5m2 = 19,
  float8e5m2fnuz = 20,
  uint4 = 21,
  int4 = 22,
  float4e2m1 = 23,
  float8e8m0 = 24,
  uint2 = 25,
  int2 = 26,
};

/// Throws for a number that no ONNX release known here has given to a type.
DType dtype_from_onnx(int64_t number);

std::string_view to_string(DType dtype);

/// Bits that one element takes; 0 for strings.
int bit_width(DType dtype);

/// float16, bfloat16, float32 or float64.
bool is_float(DType dtype);

/// A whole number of 8 to 64 bits.
bool is_integer(DType dtype);

/// Whether Tensor::to_doubles and Tensor::cast handle the type.
inline bool is_numeric(DType dtype) {
  return is_float(dtype) || is_integer(dtype) || dtype == DType::boolean;
}

template <typename T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::float32;
  if constexpr (std::is_same_v<T, double>) return DType::float64;
  if constexpr (std::is_same_v<T, bool>) return DType::boolean;
  if constexpr (std::is_same_v<T, int8_t>) return DType::int8;
  if constexpr (std::is_same_v<T, int16_t>) return DType::int16;
  if constexpr (std::is_same_v<T, int32_t>) return DType::int32;
  if constexpr (std::is_same_v<T, int64_t>) return DType::int64;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::uint8;
  if constexpr (std::is_same_v<T, uint16_t>) return DType::uint16;
  if constexpr (std::is_same_v<T, uint32_t>) return DType::uint32;
  if constexpr (std::is_same_v<T, uint64_t>) return DType::uint64;
  return DType::undefined;
}

}  // namespace planish
