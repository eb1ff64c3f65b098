#pragma once

#include "graph/model.h"
#include "runtime/runtime.h"

namespace planish {

struct Comparison {
  /// Why the models could not be compared; empty if they were.
  std::string skipped;
  /// The largest difference in any output, as a fraction of that output's largest magnitude.
  double error = 0;
};

/// Runs both models as written, and throws an Error that names the output if they differ by more than
/// rounding explains. Uses `sample` if given, and seeded inputs otherwise. Groups are outlined, as they are
/// when saved.
Comparison require_same_results(const Runtime& runtime, const Model& original, const Model& rewritten,
                                const std::optional<Feed>& sample = std::nullopt);

/// The same for a file of another runtime, which has the same ports.
Comparison require_same_results(const Runtime& runtime, const Model& original, Session& converted);

}  // namespace planish
