#include "deploy/build_shapes.h"

#include <ranges>

#include "base/error.h"
#include "deploy/build_record.h"

namespace planish {
namespace {

bool is_free(const Port& input) { return !input.type.dims || !fixed_shape(*input.type.dims); }

void widen(ShapeRange& range, const Shape& shape) {
  for (size_t axis = 0; axis < std::min(shape.size(), range.min.size()); ++axis) {
    range.min[axis] = std::min(range.min[axis], shape[axis]);
    range.max[axis] = std::max(range.max[axis], shape[axis]);
  }
}

ShapeRange batch_of_one(const Port& input, const Target& target) {
  Dims dims = input.type.dims.value_or(Dims(2));
  dims.at(0).size = std::max<int64_t>(dims[0].size, 1);
  const auto shape = fixed_shape(dims);
  if (!shape && target.converter)
    fail<UsageError>("input '{0}' has free sizes, and the file is written for one: pass --shape {0}=DIMS",
                     input.name);
  if (!shape) {
    fail<UsageError>(
        "input '{0}' has free sizes, and an engine is built for a range of them: pass --shape "
        "{0}=MIN:OPT:MAX",
        input.name);
  }
  return {*shape, *shape, *shape, *shape};
}

}  // namespace

ShapeRanges choose_ranges(Job& job, const std::vector<const Dataset*>& data) {
  constexpr size_t most_looked_at = 256;
  const Signature signature = job.original().signature();
  const std::vector<Port>& inputs = signature.inputs;
  ShapeRanges given = job.shapes();
  if (given.empty()) given = parse_shapes(recorded_shapes(signature.metadata), inputs);
  if (std::ranges::none_of(inputs, is_free)) return {};
  const std::string_view built = job.target().compiler ? "engine" : "file";
  ShapeRanges seen;
  ShapeRanges chosen;
  for (const Dataset* part : data) {
    for (size_t index = 0; index < part->size(); index += 1 + part->size() / most_looked_at) {
      const Feed feed = part->feed(index);
      if (const std::string outside = outside_ranges(given, inputs, feed); !outside.empty())
        fail<UsageError>("the {} could not run '{}': {}, which --shape excludes", built,
                         part->describe(index), outside);
      for (size_t input = 0; input < inputs.size(); ++input) {
        const Shape& shape = feed[input].shape();
        widen(seen.try_emplace(inputs[input].name, shape, shape, shape, shape).first->second, shape);
      }
    }
  }
  for (const Port& input : inputs | std::views::filter(is_free)) {
    const bool is_given = given.contains(input.name);
    const ShapeRange& range = chosen[input.name] = is_given ? given.at(input.name)
                                                   : seen.contains(input.name)
                                                       ? seen.at(input.name)
                                                       : batch_of_one(input, job.target());
    if (job.target().converter && range.min != range.max) {
      fail<UsageError>(
          "the file is written for one size, and '{}' runs from {} to {}: pass one as --shape, and samples "
          "of that size",
          input.name, to_string(range.min), to_string(range.max));
    }
    if (is_given) continue;
    job.note(fmt::format("the {} takes '{}' as {}{}; --shape sets other sizes", built, input.name,
                         to_string(range.min), range.min == range.max ? "" : " to " + to_string(range.max)));
  }
  return chosen;
}

}  // namespace planish
