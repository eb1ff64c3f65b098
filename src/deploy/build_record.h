#pragma once

#include "deploy/job.h"

// What a model that Planish wrote says of itself, in its metadata.

namespace planish {

/// Records the target, settings and source of a quantized model.
void record_plan(Model& model, const Plan& plan);
/// The same, and the shapes.
void record_build(Model& model, const Job& job);
/// `any` if there is no record.
Processor recorded_processor(const Metadata& metadata);

/// Records the shapes that the job was given, if any, for `profile` to use.
void record_shapes(Model& model, const Job& job);
std::string recorded_shapes(const Metadata& metadata);

/// The tensors that came near FP16's limit on the samples, for a later `compile`.
void record_large_tensors(Model& model, const std::set<std::string>& names);
std::optional<std::set<std::string>> recorded_large_tensors(const Metadata& metadata);

/// Throws if a model built for `processor` would give wrong results on the machine.
void require_right_results(const Machine& machine, Processor processor, const std::string& label);

}  // namespace planish
