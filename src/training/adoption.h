#pragma once

#include "recovery/recovery.h"

namespace planish {

/// Gives a trainable model the rescaled and fitted numbers of a recipe that was made from its frozen form, so
/// that freezing it again gives the recipe's model. A BatchNorm's statistics stay true. Returns the names of
/// the constants that changed. Tensors that had to be added get an encoding in `parameters`.
std::vector<std::string> adopt(Model& trainable, const Model& frozen, const Recipe& recipe,
                               Parameters& parameters);

}  // namespace planish
