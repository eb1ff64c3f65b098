#include "base/dtype.h"

#include <array>

#include "base/error.h"

namespace planish {
namespace {

struct Traits {
  std::string_view name;
  int bits;
};

// Indexed by the type's number.
constexpr auto all_traits = std::to_array<Traits>({
    {"undefined", 0},      {"float32", 32},  {"uint8", 8},        {"int8", 8},           {"uint16", 16},
    {"int16", 16},         {"int32", 32},    {"int64", 64},       {"string", 0},         {"bool", 8},
    {"float16", 16},       {"float64", 64},  {"uint32", 32},      {"uint64", 64},        {"complex64", 64},
    {"complex128", 128},   {"bfloat16", 16}, {"float8e4m3fn", 8}, {"float8e4m3fnuz", 8}, {"float8e5m2", 8},
    {"float8e5m2fnuz", 8}, {"uint4", 4},     {"int4", 4},         {"float4e2m1", 4},     {"float8e8m0", 8},
    {"uint2", 2},          {"int2", 2},
});

const Traits& traits(DType dtype) { return all_traits.at(static_cast<size_t>(dtype)); }

}  // namespace

DType dtype_from_onnx(int64_t number) {
  if (number < 0 || number >= std::ssize(all_traits)) fail("element type {} is unknown", number);
  return static_cast<DType>(number);
}

std::string_view to_string(DType dtype) { return traits(dtype).name; }

int bit_width(DType dtype) { return traits(dtype).bits; }

bool is_float(DType dtype) {
  using enum DType;
  return dtype == float32 || dtype == float64 || dtype == float16 || dtype == bfloat16;
}

bool is_integer(DType dtype) {
  using enum DType;
  return (dtype >= uint8 && dtype <= int64) || dtype == uint32 || dtype == uint64;
}

}  // namespace planish
