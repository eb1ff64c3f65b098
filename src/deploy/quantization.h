#pragma once

#include "deploy/commands.h"
#include "deploy/engine_builder.h"
#include "deploy/referee.h"
#include "recovery/recovery.h"

namespace planish {

/// `given`, or top-1 for a model that shows itself to be a classifier although it lists no classes.
MetricOptions metric_for(const Job& job, const DataOptions& data, MetricOptions given);

/// Makes quantized builds of one job's model from one set of calibration samples, which both outlive it.
class Quantizer {
 public:
  /// Plans the job to its end, and checks the float model against the original.
  Quantizer(Job& job, const Dataset& data, const MetricOptions& metric, bool cache, Progress& progress);

  Recipe make(const Requests& requests, const Recovery& recovery);

  /// The model with Q/DQ.
  Variant build(const Recipe& recipe) const;
  /// The same with the recipe's numbers in other precisions, all of whose INT8 layers are INT8 in the recipe
  /// too.
  Variant build(const Recipe& recipe, const Requests& requests) const;

 private:
  Progress& progress_;
  Referee referee_;
  Workshop workshop_;
};

}  // namespace planish
