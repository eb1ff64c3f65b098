#pragma once

// Private to this folder: rules that keep track of free sizes where ONNX's own inference gives up on them.

#include "graph/graph.h"

namespace planish {

/// The dimensions of the node's first result, given those that ONNX inferred . Those that it invented
/// a symbol for may be replaced.
std::optional<Dims> refine_dims(const Node& node, std::optional<Dims> inferred);

}  // namespace planish
