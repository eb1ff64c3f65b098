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

/// For targets in which HardSigmoid and Mul have integer forms, and HardSwish does not. It and
/// recompose-hard-swish undo each other.
Pattern split_hard_swish();

/// Writes out ONNX's own definition of each node that `wanted` holds for.
Pattern spell_out_operator(std::function<bool(const Node&, int64_t opset)> wanted);

/// Moves a Slice, or a Gather of one position, before the nodes whose other results it drops. Needs fixed
/// sizes.
Pattern compute_only_what_is_read();

Pattern drop_unused_indices();

/// All but those of that name.
Patterns without(Patterns patterns, std::string_view name);

}  // namespace planish
