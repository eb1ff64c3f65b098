#pragma once

#include "base/json.h"
#include "data/dataset.h"
#include "quant/placement.h"

// Parts that the results of several commands share.

namespace planish {

/// How often each pattern was applied.
Json count_steps(const Plan& plan);

bool is_quantized(const Model& model);

/// Whether the layer came with Q/DQ nodes of its own.
bool was_quantized_before(const Kernel& kernel);

/// How many layers with weights are "int8", "quantized_before" and "float", and each float one with its
/// reason.
Json count_layers(const Placement& placement);

size_t count_samples(const Dataset& data);

size_t total_size(const std::vector<Path>& files);

}  // namespace planish
