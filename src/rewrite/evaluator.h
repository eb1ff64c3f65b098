#pragma once

#include <functional>

#include "graph/model.h"
#include "runtime/runtime.h"

namespace planish {

/// Computes the outputs of a model that has no inputs. Throws an Error if it cannot.
using Evaluator = std::function<std::vector<Tensor>(const Model&)>;

/// Evaluates on a runtime. Small results are remembered, since a model's layers repeat their computations.
Evaluator evaluate_on(const Runtime& runtime);

}  // namespace planish
