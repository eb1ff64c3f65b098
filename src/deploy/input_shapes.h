#pragma once

#include "graph/model.h"

namespace planish {

/// Reads "NAME=1x3x224x224" and "NAME=MIN:OPT:MAX[:TEST]", several with semicolons between them.
/// "NAME=" may be left out if there is one input. Throws unless each range fits its input, if they are known.
ShapeRanges parse_shapes(std::string_view text, const std::vector<Port>& inputs);

InputShapes test_shapes(const ShapeRanges& ranges);

/// Says which input of `feed` lies outside its range; empty if none does.
std::string outside_ranges(const ShapeRanges& ranges, const std::vector<Port>& inputs, const Feed& feed);

/// Fixes each free dimension to which a range leaves one size, and those of the same name in other inputs.
/// Throws if the ranges give one dimension two sizes.
void fix_dimensions(Model& model, const ShapeRanges& ranges);

}  // namespace planish
