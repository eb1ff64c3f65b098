#pragma once

#include "targets/litert/step.h"

namespace planish::litert {

/// Of a layer with weights: all of them codes or all floats, unless the layer quantizes its own input.
struct Operands {
  Id input;
  Id weights;
  Id bias;
  Finish finish;
};

/// `weights` are in the file's layout. Takes in the activation that follows.
Operands operands_of(Step& step, Id input, Id weights, int32_t channel_axis, std::optional<Id> given_bias,
                     bool can_be_dynamic = false);

std::optional<Id> optional_operand(const Step& step, size_t operand);

}  // namespace planish::litert
