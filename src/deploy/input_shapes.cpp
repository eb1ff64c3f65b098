#include "deploy/input_shapes.h"

#include <charconv>
#include <ranges>

#include "base/error.h"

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
    if (shapes.size() != 1 && shapes.size() != 3)
      fail<UsageError>("--shape '{}' needs one shape, or MIN:OPT:MAX", entry);
    const ShapeRange range{shapes.front(), shapes[shapes.size() / 2], shapes.back()};
    for (const Shape& shape : shapes) require_input_shape(inputs, name, shape);
    if (!std::ranges::equal(range.min, range.usual, std::less_equal()) ||
        !std::ranges::equal(range.usual, range.max, std::less_equal())) {
      fail<UsageError>("--shape '{}': each size of OPT must lie between those of MIN and MAX", entry);
    }
    if (!ranges.emplace(name, range).second) fail<UsageError>("--shape is given twice for input '{}'", name);
  }
  return ranges;
}

InputShapes usual_shapes(const ShapeRanges& ranges) {
  InputShapes shapes;
  for (const auto& [name, range] : ranges) shapes[name] = range.usual;
  return shapes;
}

void fix_dimensions(Model& model, const ShapeRanges& ranges) {
  for (const Value* input : model.graph().inputs) {
    const auto entry = ranges.find(input->name);
    if (entry == ranges.end()) continue;
    const ShapeRange& range = entry->second;
    Value& fixed = model.edit(*input);
    if (!fixed.type.dims) fixed.type.dims.emplace(range.min.size());
    for (size_t axis = 0; axis < range.min.size(); ++axis) {
      if (range.min[axis] == range.max[axis]) (*fixed.type.dims)[axis] = {.size = range.min[axis]};
    }
    fixed.declaration.reset();
  }
}

}  // namespace planish
