#pragma once

#include <variant>

#include "base/signature.h"
#include "runtime/litert/operators.h"

// A .tflite file with one graph, as far as Planish writes or looks into one.

namespace planish::litert {

/// value = scale * (code - zero point), with several of each along `axis` for weights.
struct Quantization {
  std::vector<float> scales;
  std::vector<int64_t> zero_points;
  int32_t axis = 0;

  explicit operator bool() const { return !scales.empty(); }
  bool operator==(const Quantization&) const = default;
};

struct FileTensor {
  std::string name;
  DType dtype = DType::undefined;
  Shape shape;
  Quantization quantization;
  /// Of a constant, in a file that is being written.
  std::optional<Tensor> data;
  /// Of a file that was read: the shape, with -1 for each size that a caller may change.
  Shape free_shape;
};

/// An operator's options: the number of their table in the schema's union, and its fields in order.
struct Options {
  /// Booleans and enumerations are bytes. A field that is left at its default is a std::monostate.
  using Field = std::variant<std::monostate, int8_t, int32_t, float>;
  uint8_t table = 0;
  std::vector<Field> fields;
};

struct Operator {
  Op op = Op::custom;
  /// Positions among the file's tensors.
  std::vector<int32_t> inputs;
  std::vector<int32_t> outputs;
  Options options;
  /// The oldest version of the operator's kernel that takes this form.
  int32_t version = 1;
  /// What a profile calls it: the layer that it was made from, or else its result.
  std::string name;
  /// Of a custom operator.
  std::string custom;
};

struct FilePort {
  std::string name;
  int32_t tensor = 0;
  /// Of the port that Planish made this one from; undefined in another tool's file.
  DType source_type = DType::undefined;
  /// That port is NCHW, and this one NHWC.
  bool transposed = false;
};

struct File {
  std::vector<FileTensor> tensors;
  std::vector<Operator> operators;
  std::vector<FilePort> inputs;
  std::vector<FilePort> outputs;
  /// Of the model that Planish made the file from.
  Metadata metadata;
};

/// Throws if the file would pass the format's limit of 2 GiB.
Tensor encode(const File& file);

/// The graph of the first signature, without constants and options. Throws if the bytes are no such file.
File decode(std::span<const std::byte> bytes, std::string_view label);

}  // namespace planish::litert
