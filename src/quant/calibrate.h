#pragma once

#include "quant/observe.h"
#include "quant/statistics.h"

namespace planish {

struct Calibration {
  StatisticsTable statistics;
  /// Every tensor's statistics were in the cache, so the model did not run.
  bool cached = false;
};

/// The statistics of `tensors` over all of `data`, in one streaming pass. A value that is not finite is an
/// Error that names the sample and the tensor. With a `cache_folder`, statistics are reused for any tensor
/// that is computed in the same way from the same samples, whichever model it is part of.
Calibration calibrate(const Runtime& runtime, const Model& model, const Values& tensors, const Dataset& data,
                      const std::optional<Path>& cache_folder, Progress& progress);

}  // namespace planish
