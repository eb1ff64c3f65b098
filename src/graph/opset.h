#pragma once

#include "graph/model.h"

namespace planish {

/// The same computation in a newer opset. Throws, naming the operator, if it cannot be converted.
/// The model has no local functions and no initializers among its inputs.
Model upgrade_opset(const Model& model, int64_t opset);

}  // namespace planish
