#pragma once

#include "graph/model.h"

namespace planish {

struct Normalized {
  Model model;
  /// What changed that the user should know of.
  std::vector<std::string> notes;
};

/// Puts a model in the form that patterns expect, without changing what it computes: local functions are
/// inlined; the opset is at least `opset`, where ONNX can convert it; initializers are constants, not inputs;
/// every node and value has a name of its own; nothing unused is left; shapes are inferred.
Normalized normalize(Model model, int64_t opset);

}  // namespace planish
