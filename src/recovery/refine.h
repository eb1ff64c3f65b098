#pragma once

#include "base/progress.h"
#include "data/dataset.h"
#include "recovery/layer_fit.h"
#include "runtime/runtime.h"

namespace planish {

struct RefineOptions {
  bool clipping = true;
  FitOptions fit;
  /// Where the fitted layers are kept, also those of a pass that is stopped.
  std::optional<Path> cache;
  /// For the tensors that are kept between layers. Large inputs get by on fewer samples.
  size_t memory_bytes = size_t{1536} << 20;
};

/// Fits each weighted layer in turn, on the input that the quantized layers before it really give, so that it
/// also makes up for their errors. Returns the signal-to-noise ratio after each, in dB, by kernel id.
std::map<std::string, double> refine(const Runtime& runtime, const Placement& placement,
                                     Parameters& parameters, const Dataset& data, const Split& split,
                                     const RefineOptions& options, Progress& progress);

}  // namespace planish
