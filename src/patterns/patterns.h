#pragma once

#include "rewrite/pattern.h"

// Rewrites that hold for every target. A target lists the ones it wants, and adds its own.

namespace planish {

/// For the convert phase: folds constants and shapes, removes no-ops, cancels layout changes, and recomposes
/// operators from their spelled-out forms. BatchNorm and other trained parameters stay as they are.
Patterns simplification_patterns();

/// For the fuse phase: Conv, Linear, LayerNorm, attention and what follows them, as groups.
Patterns fusion_patterns();

/// For the lower phase: folds BatchNorm and other constant scales and shifts into the weights before them.
Patterns lowering_patterns();

/// For targets in which a pool has an integer kernel or a quicker layout, and ReduceMean does not.
Pattern spatial_mean_as_pool();

}  // namespace planish
