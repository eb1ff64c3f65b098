#pragma once

#include "base/json.h"
#include "deploy/job.h"

namespace planish {

/// Takes a job's models to the files of a target that has a converter. Refers to the job.
class Conversion {
 public:
  /// `data` is as for choose_ranges.
  Conversion(Job& job, const std::vector<const Dataset*>& data);

  Tensor convert(Model model) const;
  /// With the sizes that the file has.
  Model with_fixed_sizes(Model model) const;

  /// `runtime`, which outlives the result, as if it loaded ONNX images.
  std::unique_ptr<Runtime> through(const Runtime& runtime) const;

 private:
  const Job& job_;
  ShapeRanges shapes_;
};

/// The "inputs" and "outputs" of such a file, as an application has to feed and read them.
Json describe_ports(const Tensor& file);

}  // namespace planish
