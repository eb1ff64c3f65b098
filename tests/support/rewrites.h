#pragma once

#include "rewrite/engine.h"
#include "support/models.h"

namespace planish {

struct Rewritten {
  Model model;
  Plan plan;
};

/// Runs `patterns` in the convert phase, or else in the fuse phase, and checks what holds for every rewrite:
/// the result is valid ONNX, keeps its inputs and outputs, computes the same numbers, and a second run
/// changes nothing.
Rewritten rewrite(const Patterns& patterns, const Model& model, Phase phase = Phase::convert);

/// The same, and the result has the `expected` formula (see models.h).
void expect_rewrite(const Patterns& patterns, std::string_view text, std::string_view expected,
                    int64_t opset = 20);
void expect_fusion(const Patterns& patterns, std::string_view text, std::string_view expected,
                   int64_t opset = 20);

/// Nothing applies, and nothing is refused.
void expect_untouched(const Patterns& patterns, std::string_view text, int64_t opset = 20);

/// Nothing applies, and there is one refusal, whose message holds `message`.
void expect_refusal(const Patterns& patterns, std::string_view text, Why why, std::string_view message,
                    int64_t opset = 20);

}  // namespace planish
