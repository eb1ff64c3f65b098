#pragma once

// Private to this folder: follows the small integer tensors from which models compute shapes.

#include "graph/graph.h"

namespace planish {

/// The elements of the node's first result, whose type is inferred.
std::optional<Terms> infer_elements(const Node& node);

/// The result of a Reshape. Unlike ONNX's own rule, this cancels symbols: [N, 49, 8] to [-1, 8] is [49*N, 8].
std::optional<Dims> infer_reshape(const Node& node);

}  // namespace planish
