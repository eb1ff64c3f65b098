#pragma once

// Private to this folder: the simplifications, one family to a file, and what the families share.

#include "patterns/operands.h"

namespace planish {

Patterns no_op_patterns();
Patterns duplicate_patterns();
Patterns shape_patterns();
Patterns constant_patterns();
Patterns transpose_patterns();
Patterns reshape_patterns();
Patterns sequence_patterns();
Patterns activation_patterns();
Patterns layer_norm_patterns();
Patterns attention_patterns();
Patterns absorption_patterns();

/// Another node of the same graph that computes the same results and is `eligible`; null if none is found.
const Node* find_twin(const Node& node, const std::function<bool(const Node&)>& eligible);

/// A target, perhaps with 0 and -1, with which a Reshape gives `from` the dimensions `to`.
std::optional<Integers> constant_target(const Value& from, const std::optional<Dims>& to);

/// Refuses unless the opset has the operator, and runtimes have it for the type of `input`.
Verdict can_recompose(const Match& match, const Value& input, std::string_view onnx_op, int64_t opset);

}  // namespace planish
