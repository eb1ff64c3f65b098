#pragma once

#include "deploy/job.h"

namespace planish {

/// The ranges to build for, of the inputs with free sizes: the job's, or else those that the model records,
/// or else what `data` needs, or else a batch of 1. Throws if that leaves one open, or one that `data` does
/// not fit.
ShapeRanges choose_ranges(Job& job, const std::vector<const Dataset*>& data);

}  // namespace planish
