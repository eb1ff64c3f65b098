#pragma once

#include "recovery/equalize.h"

namespace planish {

/// The placement's float model with the scalings applied. It computes the same outputs, and keeps its names.
Model rescale(const Placement& placement, const std::vector<Scaling>& scalings);

}  // namespace planish
