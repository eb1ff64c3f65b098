#pragma once

#include "base/progress.h"
#include "data/dataset.h"
#include "graph/model.h"
#include "runtime/runtime.h"

namespace planish {

/// One tensor of one sample, valid during the call.
struct Observation {
  /// The tensor's position among those asked for.
  size_t tensor;
  size_t sample;
  const Shape& shape;
  std::span<const float> values;
};

/// Runs the model on every sample, several at once, and shows `see` each of `tensors` as soon as it is
/// computed. No tensor is kept, and nothing after the last one is computed. They are float32 values of the
/// main graph. Advances `progress` by one for each sample.
void observe(const Runtime& runtime, const Model& model, const Values& tensors, const Dataset& data,
             const std::function<void(const Observation&)>& see, Progress& progress);

/// How many elements each of `tensors` has on the first feed of `data`.
std::vector<size_t> element_counts(const Runtime& runtime, const Model& model, const Values& tensors,
                                   const Dataset& data);

}  // namespace planish
