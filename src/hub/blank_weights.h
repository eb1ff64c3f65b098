#pragma once

#include "graph/model.h"

namespace planish {

/// Puts seeded numbers in the place of every list of weights, biases, statistics and scales, and drops the
/// metadata. Single numbers, indices and masks stay, since the graph's meaning depends on them. Throws if
/// there may be weights elsewhere.
void replace_weights(Model& model);

}  // namespace planish
