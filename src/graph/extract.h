#pragma once

#include "graph/model.h"

namespace planish {

/// The part of a model that computes `outputs` from `inputs` and constants, as a model of its own with those
/// names. Takes time in proportion to the part. Throws if the outputs depend on anything else.
Model extract(const Model& model, const Values& inputs, const Values& outputs);

}  // namespace planish
