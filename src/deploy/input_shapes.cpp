#include "deploy/input_shapes.h"

#include <array>
#include <charconv>
#include <ranges>

#include "base/error.h"
#include "graph/shapes.h"

namespace planish {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

Shape parse_shape(std::string_view text, std::string_view whole) {
  Shape shape;
  for (const std::string_view part : split(text, text.find(',') == std::string_view::npos ? 'x' : ',')) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(part.begin(), part.end(), size);
    if (error != std::errc() || end != part.end() || size < 1) {
      fail<UsageError>("--shape '{}': '{}' is not a size; write NAME=1x3x224x224 or NAME=MIN:OPT:MAX", whole,
                       part);
    }
    shape.push_back(size);
  }
  return shape;
}

bool fits_under(const Shape& shape, const Shape& limit) {
  return std::ranges::equal(shape, limit, std::less_equal());
}

}  // namespace

ShapeRanges parse_shapes(std::string_view text, const std::vector<Port>& inputs) {
  ShapeRanges ranges;
  for (const std::string_view entry : split(text, ';')) {
    // Names may hold colons and equals signs; sizes hold no equals sign.
    const size_t equals = entry.rfind('=');
    if (equals == std::string_view::npos && inputs.size() != 1)
      fail<UsageError>("--shape '{}' needs an input's name: NAME={}", entry, entry);
    const std::string name(equals == std::string_view::npos ? inputs[0].name : entry.substr(0, equals));
    std::vector<Shape> shapes;
    for (const std::string_view part : split(entry.substr(equals + 1), ':'))
      shapes.push_back(parse_shape(part, entry));
    if (shapes.size() == 1) shapes.resize(3, Shape(shapes[0]));
    if (shapes.size() == 3) shapes.push_back(shapes[1]);
    if (shapes.size() != 4)
      fail<UsageError>("--shape '{}' needs one shape, or MIN:OPT:MAX, or MIN:OPT:MAX:TEST", entry);
    const ShapeRange range{shapes[0], shapes[1], shapes[2], shapes[3]};
    for (const Shape& shape : shapes) {
      if (!inputs.empty()) require_input_shape(inputs, name, shape);
    }
    for (const auto& [role, shape] : {std::pair{"OPT", range.opt}, {"TEST", range.test}}) {
      if (!fits_under(range.min, shape) || !fits_under(shape, range.max))
        fail<UsageError>("--shape '{}': each size of {} must lie between those of MIN and MAX", entry, role);
    }
    if (!ranges.emplace(name, range).second) fail<UsageError>("--shape is given twice for input '{}'", name);
  }
  return ranges;
}

InputShapes test_shapes(const ShapeRanges& ranges) {
  InputShapes shapes;
  for (const auto& [name, range] : ranges) shapes[name] = range.test;
  return shapes;
}

std::string outside_ranges(const ShapeRanges& ranges, const std::vector<Port>& inputs, const Feed& feed) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const auto range = ranges.find(inputs[index].name);
    const Shape& shape = feed[index].shape();
    if (range != ranges.end() &&
        !(fits_under(range->second.min, shape) && fits_under(shape, range->second.max))) {
      return fmt::format("'{}' is {}", inputs[index].name, to_string(shape));
    }
  }
  return "";
}

void fix_dimensions(Model& model, const ShapeRanges& ranges) {
  if (ranges.empty()) return;
  // Inference tells the names that mean one size from the placeholders.
  Model inferred = model;
  infer_shapes(inferred);
  std::map<std::string, std::array<int64_t, 4>> seen;
  std::map<std::string, int64_t> sizes;
  for (const Value* input : inferred.graph().inputs) {
    const auto entry = ranges.find(input->name);
    for (size_t axis = 0; entry != ranges.end() && input->type.dims && axis < input->type.dims->size();
         ++axis) {
      const Dim& dim = (*input->type.dims)[axis];
      if (dim.is_fixed()) continue;
      const auto& [min, opt, max, test] = entry->second;
      const std::array own{min[axis], opt[axis], max[axis], test[axis]};
      const auto [before, here] = std::ranges::mismatch(seen.try_emplace(dim.symbol, own).first->second, own);
      if (here != own.end()) {
        fail<UsageError>("--shape makes the dimension '{}' both {} and, in input '{}', {}", dim.symbol,
                         *before, input->name, *here);
      }
      if (min[axis] == max[axis]) sizes[dim.symbol] = min[axis];
    }
  }
  for (size_t index = 0; index < model.graph().inputs.size(); ++index) {
    Value& input = model.edit(*model.graph().inputs[index]);
    const TensorType before = input.type;
    if (const auto& dims = inferred.graph().inputs[index]->type.dims) {
      for (size_t axis = 0; axis < dims->size(); ++axis) {
        if (const auto size = sizes.find((*dims)[axis].symbol); size != sizes.end())
          (*input.type.dims)[axis] = {size->second};
      }
    } else if (const auto entry = ranges.find(input.name); entry != ranges.end()) {
      const auto& [min, opt, max, test] = entry->second;
      input.type.dims.emplace();
      for (size_t axis = 0; axis < min.size(); ++axis)
        input.type.dims->push_back({min[axis] == max[axis] ? min[axis] : -1});
    }
    if (input.type != before) input.declaration.reset();
  }
}

}  // namespace planish
