#pragma once

#include "base/progress.h"
#include "metrics/metric.h"
#include "runtime/runtime.h"

namespace planish {

/// Runs `model`, and `reference` if there is one, on every sample. Several run at once, so the sessions
/// should have one thread each. Memory does not grow with the outputs.
Assessment evaluate(const Metric& metric, Session& model, Session* reference, const Dataset& data,
                    Progress& progress);

/// Calls `visit` with each of the feeds `indices`, several at once. Those of `sessions` that want it are told
/// of the feeds first; null ones are passed over.
void for_each_feed(const Dataset& data, const std::vector<size_t>& indices, std::vector<Session*> sessions,
                   const std::function<void(size_t position, const Feed&)>& visit);

std::vector<size_t> feed_range(size_t first, size_t end);

/// Runs a feed of a data set; an Error names the sample.
Outputs run_sample(Session& session, const Dataset& data, size_t index, const Feed& feed);

}  // namespace planish
