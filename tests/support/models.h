#pragma once

#include <string>
#include <string_view>

#include "graph/model.h"

namespace planish {

/// A model from a graph in ONNX's text format; `text` may go on with local functions of the domain "local".
/// An input whose name starts with a capital letter becomes a weight of seeded normal values instead,
/// or of positive ones if its name starts with "Var".
Model model_from(std::string_view text, int64_t opset = 20);

/// The same, normalized in its own opset.
Model normalized(std::string_view text, int64_t opset = 20);

/// Gives a constant other contents.
void set_constant(Model& model, const std::string& name, Tensor tensor);

/// Each output as a formula of the inputs, such as "y = Mul(x, Sigmoid(x))". It shows attributes, groups and
/// the first digits of small constants, and no inner names, so it is equal for graphs that are wired alike.
std::string formula(const Model& model);

/// Runs a model as ONNX Runtime does by default.
std::vector<Tensor> run(const Model& model, const Feed& feed);

}  // namespace planish
