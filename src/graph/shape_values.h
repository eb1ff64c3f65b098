#pragma once

// Private to this folder: follows the small integer tensors from which models compute shapes.

#include "graph/graph.h"

namespace planish {

/// The elements of the node's first result, whose type is inferred.
std::optional<Terms> infer_elements(const Node& node);

/// What is known of the elements of one of the node's inputs; empty if that is left out or not followed.
std::optional<Terms> operand_elements(const Node& node, size_t index);
std::optional<std::vector<int64_t>> constant_operand(const Node& node, size_t index);

}  // namespace planish
