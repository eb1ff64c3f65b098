#pragma once

#include "runtime/litert/file.h"
#include "targets/target.h"

namespace planish::litert {

/// XNNPACK has depthwise kernels up to this size. Beyond it, it is over ten times as slow.
inline constexpr int64_t most_depthwise_taps = 25;

struct Lowered {
  /// Of no use if there are obstacles.
  File file;
  std::vector<Finding> obstacles;
};

/// Of a model that the layout patterns have been through. A node whose inputs all come from DQs and whose
/// result goes to a Q becomes an integer operator with those scales, if it has such a form.
Lowered lower(const Model& model, const PortOptions& ports);

/// Whether some form of the node's operator can be written as it is.
bool has_lowering(const Node& node);

}  // namespace planish::litert
