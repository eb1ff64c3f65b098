#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace planish {

/// One dimension: a size, a named unknown, or an unnamed unknown.
struct Dim {
  int64_t size = -1;
  std::string symbol;

  bool is_fixed() const { return size >= 0; }
  /// True only where the two are certain to be equal at run time.
  bool same_as(const Dim& other) const { return *this == other && (is_fixed() || !symbol.empty()); }
  bool operator==(const Dim&) const = default;
};

using Dims = std::vector<Dim>;

Dims to_dims(const Shape& shape);

/// Empty unless every dimension is fixed.
std::optional<Shape> fixed_shape(const Dims& dims);

/// "[batch, 3, ?, ?]"
std::string to_string(const Dims& dims);

/// What is known of a tensor before it exists. Sequences, maps and optionals have an undefined dtype.
struct TensorType {
  DType dtype = DType::undefined;
  std::optional<Dims> dims;  ///< Empty where even the rank is unknown.

  bool admits(const Shape& shape) const;
  bool operator==(const TensorType&) const = default;
};

/// A model's input or output.
struct Port {
  std::string name;
  TensorType type;
};

using Metadata = std::map<std::string, std::string>;

/// A model as its callers see it.
struct Signature {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Metadata metadata;
};

/// One tensor for each input of a signature, in its order.
using Feed = std::vector<Tensor>;

/// Shapes that the user chose for inputs with free dimensions, by input name.
using InputShapes = std::map<std::string, Shape>;

/// The shapes that an input takes in use. A plain shape is all of them.
struct ShapeRange {
  Shape min;
  /// What a compiler tunes for.
  Shape opt;
  Shape max;
  /// What is timed.
  Shape test;
};

/// By input name.
using ShapeRanges = std::map<std::string, ShapeRange>;

/// The input of that name. Throws if there is none, or if it cannot have that shape.
const Port& require_input_shape(const std::vector<Port>& inputs, const std::string& name, const Shape& shape);

/// Throws, naming the input, unless the feed has a tensor of the right type and shape for each.
void require_fitting(const std::vector<Port>& inputs, const Feed& feed, std::string_view label);

/// Seeded values for every input: normal floats, and integers of 0 and 1, which are valid as ids and masks.
/// Free dimensions come from `shapes`, or else are `batch` on the first axis and `extent` on the others.
/// Throws if `shapes` names no input or contradicts the model, or an input is not a tensor of known rank.
Feed random_feed(const std::vector<Port>& inputs, const InputShapes& shapes, int64_t batch, int64_t extent,
                 uint64_t seed = 0);

}  // namespace planish
