#pragma once

#include "patterns/operands.h"
#include "runtime/litert/file.h"

namespace planish::litert {

/// A tensor's position in the file.
using Id = int32_t;

/// The numbers of the tables of options in the schema's union.
enum Table : uint8_t {
  conv_options = 1,
  depthwise_options = 2,
  pool_options = 5,
  linear_options = 8,
  softmax_options = 9,
  concatenation_options = 10,
  add_options = 11,
  bilinear_options = 15,
  space_to_depth_options = 19,
  mul_options = 21,
  gather_options = 23,
  reducer_options = 27,
  sub_options = 28,
  div_options = 29,
  strided_slice_options = 32,
  arg_max_options = 40,
  transpose_conv_options = 49,
  arg_min_options = 57,
  nearest_options = 74,
  leaky_relu_options = 75,

  depth_to_space_options = 94,
  batch_matmul_options = 101,
  cumsum_options = 102,
  gelu_options = 116,
};

/// What an operator can apply to its result.
enum class Activation : int8_t { none, relu, relu_1_to_1, relu6 };

/// How an operator gives its result: through an activation, and as int8 codes if there are any.
struct Finish {
  Activation activation = Activation::none;
  Quantization codes;
};

/// Adds tensors and operators to a file. A quantized tensor stands for the floats that it encodes, so
/// whatever only moves elements keeps its scale. Moving or converting a constant gives a constant.
class Builder {
 public:
  File& file() { return file_; }
  const FileTensor& operator[](Id id) const { return file_.tensors[id]; }
  Shape shape(Id id) const { return file_.tensors[id].shape; }
  int64_t rank(Id id) const { return std::ssize(file_.tensors[id].shape); }
  bool has_codes(Id id) const { return bool{file_.tensors[id].quantization}; }
  /// Null for a constant or an input.
  const Operator* maker(Id id) const;

  /// What the tensors and operators from here on are called after.
  void name_after(std::string name) { name_ = std::move(name); }

  Id variable(DType dtype, Shape shape, Quantization codes = {});
  Id constant(const Tensor& tensor, Quantization codes = {});
  Id number(double value, DType dtype = DType::float32) {
    return constant(Tensor::scalar(value).cast(dtype));
  }
  Id indices(const Integers& values) { return constant(Tensor::vector(values).cast(DType::int32)); }

  /// The result has the type and scale of the first input, unless `result` says otherwise.
  Id emit(Op op, std::vector<Id> inputs, Shape shape, Options options = {});
  Id emit(Op op, std::vector<Id> inputs, Id result, Options options = {});
  /// A tensor for the result of an operator that computes.
  Id result(const Finish& finish, Shape shape, DType dtype = DType::float32);

  Id floats(Id id);
  Id quantized(Id id, const Quantization& codes);
  Id cast(Id id, DType dtype);

  Id reshape(Id id, const Shape& shape);
  Id transpose(Id id, const Integers& order);
  Id slice(Id id, const Integers& starts, const Shape& sizes, const Integers& steps = {});
  Id slice_axis(Id id, int64_t axis, int64_t start, int64_t size);
  Id gather(Id id, int64_t axis, Id positions);
  /// `before` and `after` have an entry for each axis.
  Id pad(Id id, const Integers& before, const Integers& after, double value = 0);

  /// With broadcasting. Both are floats or other plain numbers, or both have codes as the result has.
  Id binary(Op op, Id a, Id b, const Finish& finish = {});
  Id unary(Op op, Id id, Options options = {}) {
    return emit(op, {floats(id)}, shape(id), std::move(options));
  }
  Id reduce(Op op, Id id, const Integers& axes, const Finish& finish = {});

  /// Without what no output depends on.
  File finish() &&;

 private:
  Id add(const std::string& name, FileTensor tensor);
  Id like(Id model, Shape shape);
  Id moved_constant(Id id, const Tensor& tensor, int32_t axis);

  File file_;
  std::string name_;
  std::map<std::string, int> name_counts_;
  std::map<Id, size_t> makers_;
  std::map<Id, Id> floats_;
};

/// Of operands that broadcast against each other.
Shape broadcast(Shape a, Shape b);

}  // namespace planish::litert
