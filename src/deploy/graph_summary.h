#pragma once

#include "base/json.h"
#include "graph/model.h"

namespace planish {

/// The model's layers with their precisions and links, for the hub to draw. Q/DQ, casts and arithmetic on
/// shapes are left out.
Json summarize_graph(Model model);

}  // namespace planish
