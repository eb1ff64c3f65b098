#include "base/signature.h"

#include <fmt/ranges.h>

#include <random>
#include <ranges>

#include "base/error.h"

namespace planish {
namespace {

Shape choose_shape(const Port& input, const InputShapes& shapes, int64_t batch, int64_t extent,
                   std::map<std::string, int64_t>& symbols) {
  if (const auto given = shapes.find(input.name); given != shapes.end()) return given->second;
  if (!input.type.dims)
    fail("input '{}' has no declared shape: pass --shape {}=DIMS", input.name, input.name);
  Shape shape;
  for (const Dim& dim : *input.type.dims) {
    const int64_t usual = shape.empty() ? batch : extent;
    if (dim.is_fixed()) {
      shape.push_back(dim.size);
    } else {
      shape.push_back(dim.symbol.empty() ? usual : symbols.try_emplace(dim.symbol, usual).first->second);
    }
  }
  return shape;
}

// The sizes that `shapes` gives to named dimensions, which other inputs must follow.
std::map<std::string, int64_t> bound_symbols(const std::vector<Port>& inputs, const InputShapes& shapes) {
  std::map<std::string, int64_t> symbols;
  for (const auto& [name, shape] : shapes) {
    const Port* input = &require_input_shape(inputs, name, shape);
    if (!input->type.dims) continue;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      symbols[(*input->type.dims)[axis].symbol] = shape[axis];
  }
  return symbols;
}

}  // namespace

Dims to_dims(const Shape& shape) {
  Dims dims;
  for (const int64_t size : shape) dims.push_back({.size = size});
  return dims;
}

std::optional<Shape> fixed_shape(const Dims& dims) {
  Shape shape;
  for (const Dim& dim : dims) {
    if (!dim.is_fixed()) return std::nullopt;
    shape.push_back(dim.size);
  }
  return shape;
}

std::string to_string(const Dims& dims) {
  const auto spell = [](const Dim& dim) {
    if (dim.is_fixed()) return std::to_string(dim.size);
    return dim.symbol.empty() ? "?" : dim.symbol;
  };
  return fmt::format("[{}]", fmt::join(dims | std::views::transform(spell), ", "));
}

bool TensorType::admits(const Shape& shape) const {
  return !dims || std::ranges::equal(*dims, shape, [](const Dim& dim, int64_t size) {
    return !dim.is_fixed() || dim.size == size;
  });
}

const Port& require_input_shape(const std::vector<Port>& inputs, const std::string& name,
                                const Shape& shape) {
  const auto input = std::ranges::find(inputs, name, &Port::name);
  if (input == inputs.end()) {
    fail("the model has no input '{}'; its inputs are: {}", name,
         fmt::join(inputs | std::views::transform(&Port::name), ", "));
  }
  if (!input->type.admits(shape)) {
    fail("input '{}' has shape {}, so it cannot be {}", name, to_string(*input->type.dims), to_string(shape));
  }
  return *input;
}

void require_fitting(const std::vector<Port>& inputs, const Feed& feed, std::string_view label) {
  if (feed.size() != inputs.size()) {
    fail("{} needs one tensor for each of its inputs ({}), found {}", label,
         fmt::join(inputs | std::views::transform(&Port::name), ", "), feed.size());
  }
  for (size_t index = 0; index < feed.size(); ++index) {
    const auto& [name, type] = inputs[index];
    const Tensor& given = feed[index];
    if (type.dtype != DType::undefined && given.dtype() != type.dtype) {
      fail("input '{}' of {} takes {} elements, found {}", name, label, to_string(type.dtype),
           to_string(given.dtype()));
    }
    if (!type.admits(given.shape())) {
      fail("input '{}' of {} has shape {}, found {}", name, label, to_string(*type.dims),
           to_string(given.shape()));
    }
  }
}

Feed random_feed(const std::vector<Port>& inputs, const InputShapes& shapes, int64_t batch, int64_t extent,
                 uint64_t seed) {
  auto symbols = bound_symbols(inputs, shapes);
  std::mt19937_64 random(seed);
  std::normal_distribution<float> normal;
  Feed feed;
  for (const Port& input : inputs) {
    const DType dtype = input.type.dtype;
    if (dtype == DType::undefined) fail("input '{}' is not a tensor", input.name);
    const Shape shape = choose_shape(input, shapes, batch, extent, symbols);
    if (!is_numeric(dtype)) {
      feed.push_back(Tensor::zeros(dtype, shape));
      continue;
    }
    Tensor values = Tensor::empty(DType::float32, shape);
    bool first = true;
    for (float& value : values.mutable_values<float>()) {
      // A mask or a length that is all zero would select nothing.
      value = is_float(dtype) ? normal(random) : static_cast<float>(first || random() % 4 != 0);
      first = false;
    }
    feed.push_back(values.cast(dtype));
  }
  return feed;
}

}  // namespace planish
