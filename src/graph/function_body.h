#pragma once

#include "graph/model.h"

namespace planish {

/// ONNX's own definition of a node in simpler operators, as a model with an input for each that the node has.
/// Empty if ONNX gives none for this opset and these types.
std::optional<Model> function_body(const Model& model, const Node& node);

}  // namespace planish
