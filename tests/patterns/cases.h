#pragma once

#include <gmock/gmock.h>

#include "patterns/patterns.h"
#include "support/rewrites.h"

namespace planish {

/// A graph from `x` and any further `inputs` to `y`, for tests that differ mostly in their nodes.
/// In `nodes`, each `{...}` after a type is a constant, as in `Add(x, float{3})` or `Reshape(x, int64[2]{0,
/// -1})`.
std::string graph(std::string_view inputs, std::string_view output_type, std::string_view nodes);

/// The simplifications give `y` this formula.
void expect_simplified(const std::string& text, std::string_view formula, int64_t opset = 20);

/// The simplifications change nothing and refuse nothing.
void expect_kept(const std::string& text, int64_t opset = 20);

/// The simplifications change nothing, and say why.
void expect_refused(const std::string& text, Why why, std::string_view message, int64_t opset = 20);

/// Converts, fuses and lowers, checking links and groups after each step.
Rewritten through_all_phases(const Model& model);

}  // namespace planish
