#pragma once

#include <cstdint>
#include <string>

namespace planish {

struct RandomGraph {
  /// In the form that model_from reads. The one input, `x`, is float[N,4,4,4].
  std::string text;
  int64_t opset;
};

/// A graph made of what the patterns look for, and of near misses: a wrong number, axis or operand, or an
/// inner value that is used again.
RandomGraph random_graph(uint64_t seed);

}  // namespace planish
