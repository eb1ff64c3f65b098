#pragma once

#include "base/progress.h"
#include "quant/placement.h"
#include "runtime/runtime.h"

namespace planish {

/// What the runtime really did with one weighted layer that was planned in INT8.
struct LayerCheck {
  bool ran_in_integers = false;
  /// The largest difference between the runtime's kernel and the layer's Q/DQ nodes run as written, on the
  /// same input. In steps of the output's scale, or for a float output in 255ths of its range. Empty if the
  /// layer cannot be run alone.
  std::optional<double> steps_from_simulation;

  /// Rounding explains one step.
  bool is_wrong() const { return steps_from_simulation > 1.5; }
};

/// The largest difference, in the units of LayerCheck.
double steps_between(const Tensor& simulated, const Tensor& found);

/// By kernel id. `build` has the placement's INT8 layers in Q/DQ form, and `profile` is the runtime's of it.
std::map<std::string, LayerCheck> check_layers(const Runtime& runtime, const Placement& placement,
                                               const Model& build, const std::vector<Layer>& profile,
                                               const Feed& feed, Progress& progress);

}  // namespace planish
