#pragma once

#include "base/json.h"
#include "tracking/store.h"

namespace planish {

/// The runs of the project "experiment_id" that match "filter", with a column for each param and metric.
http::Response runs_as_csv(RunStore& store, const Json& request);

}  // namespace planish
