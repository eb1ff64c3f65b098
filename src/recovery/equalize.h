#pragma once

#include "quant/parameters.h"
#include "recovery/channel_statistics.h"
#include "recovery/scale_classes.h"

namespace planish {

/// Scales that even out the channels of one class of tensors, so that one 8-bit range suits them all.
struct Scaling {
  ScaleClass group;
  std::vector<float> scales;
  /// Subtracted before the division; only a LayerNorm's result has them.
  std::vector<float> shifts;
  /// The ranges that the divided tensors need, where readers saturate.
  std::map<std::string, Range> limits;

  /// SmoothQuant, which moves range between float code and an integer layer, as against equalization among
  /// layers.
  bool smooths() const;
};

/// The scalings that promise less noise, by more than they cost. Each has the strength that suits its own
/// layers.
std::vector<Scaling> choose_scalings(const Runtime& runtime, const Placement& placement, const Dataset& data,
                                     const Scheme& scheme, const Arithmetic& arithmetic, Progress& progress);

}  // namespace planish
