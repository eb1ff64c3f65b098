#pragma once

#include "base/hash.h"
#include "deploy/engine_file.h"
#include "deploy/job.h"

namespace planish {

/// A model that a job may deliver.
struct Variant {
  Model model;
  /// The same before Q/DQ; null if it has none of Planish's.
  std::shared_ptr<const Model> in_float;
};

/// Takes a job's models to the form that its target's compiler wants, and on to engines.
class EngineBuilder {
 public:
  /// `samples` show which tensors overflow FP16; without any, made-up ones do. Both outlive the builder.
  EngineBuilder(Job& job, const Dataset* samples, Progress& progress);

  /// As choose_ranges.
  void choose_shapes(const std::vector<const Dataset*>& data);
  const ShapeRanges& shapes() const { return shapes_; }

  Deliverable finish(const Variant& variant);

  /// On the job's device. An error names the user's layer where it can.
  Compiled compile(const Deliverable& deliverable) const;
  std::vector<Path> save(const Path& engine, const Tensor& bytes, const Deliverable& source) const;

 private:
  const std::set<std::string>& large_tensors(const Model& in_float);

  Job& job_;
  const Dataset* samples_;
  Progress& progress_;
  ShapeRanges shapes_;
  std::map<Digest, std::set<std::string>> large_;
};

}  // namespace planish
