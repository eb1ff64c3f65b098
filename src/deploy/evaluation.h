#pragma once

#include "base/progress.h"
#include "metrics/metric.h"
#include "runtime/runtime.h"

namespace planish {

/// Runs `model`, and `reference` if there is one, on every sample. Several run at once, so the sessions
/// should have one thread each. Memory does not grow with the outputs.
Assessment evaluate(const Metric& metric, Session& model, Session* reference, const Dataset& data,
                    Progress& progress);

/// Runs a feed of a data set; an Error names the sample.
Outputs run_sample(Session& session, const Dataset& data, size_t index, const Feed& feed);

}  // namespace planish
