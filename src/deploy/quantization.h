#pragma once

#include "deploy/commands.h"

namespace planish {

/// The samples that the job's settings draw for calibration.
std::unique_ptr<Dataset> open_calibration_data(const Job& job, DataOptions options);

struct Quantized {
  Model model;
  bool cached = false;
};

/// Plans the job to its end, checks the float model against the original, calibrates and inserts Q/DQ.
Quantized quantize_job(Job& job, const Dataset& data, bool cache, Progress& progress);

}  // namespace planish
