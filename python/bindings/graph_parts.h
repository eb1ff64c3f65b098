#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "graph/model.h"

// The parts of a graph as plain Python data. `_core.pyi` names their fields.

namespace planish {

using AttributeMap = std::map<std::string, Attribute::Data>;
using DimList = std::vector<std::variant<int64_t, std::string>>;
using ValueParts = std::tuple<std::string, int, std::optional<DimList>, std::optional<Tensor>, bool>;
using NodeParts = std::tuple<std::string, std::string, std::vector<std::string>, std::vector<std::string>,
                             AttributeMap, std::string>;

ValueParts parts_of(const Value& value);
NodeParts parts_of(const Node& node);
Attributes to_attributes(const AttributeMap& attributes);

}  // namespace planish
