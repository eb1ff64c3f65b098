#include "deploy/quantization.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/installation.h"
#include "deploy/build_record.h"
#include "deploy/summaries.h"
#include "graph/io.h"
#include "quant/calibrate.h"
#include "quant/qdq.h"

namespace planish {

std::unique_ptr<Dataset> open_calibration_data(const Job& job, DataOptions options) {
  options.labels = false;
  options.limit = job.settings().samples;
  options.seed = job.settings().seed;
  return open_dataset(options, job.original().signature());
}

Quantized quantize_job(Job& job, const Dataset& data, bool cache, Progress& progress) {
  job.advance_to(Phase::quantize);
  if (!job.verify(data.feed(0)).skipped.empty()) job.require_support();
  const Placement& placement = job.placement();
  const Calibration calibration =
      calibrate(onnxruntime(), job.model(), placement.tensors_to_calibrate(), data,
                cache ? std::optional(cache_folder()) : std::nullopt, progress);
  progress.begin("Quantizing");
  const Arithmetic& arithmetic = job.target().description.arithmetic;
  const Parameters parameters =
      choose_parameters(placement, calibration.statistics, job.settings().scheme, arithmetic);
  Model model = insert_qdq(placement, parameters, arithmetic);
  if (!parameters.weights.empty()) record_build(model, job);
  return {std::move(model), calibration.cached};
}

Json quantize(const QuantizeOptions& options, const Path& output, Progress& progress) {
  Job job(options.job, progress);
  const auto data = open_calibration_data(job, options.calibration);
  refuse_to_overwrite(output, job.inputs());
  refuse_to_overwrite(output, data->files());
  require_writable(output);
  const Quantized quantized = quantize_job(job, *data, options.cache, progress);
  progress.begin("Writing");
  const auto files = save_model(quantized.model, output);
  return {{"output", output.string()},       {"target", job.plan().target},
          {"settings", job.plan().settings}, {"samples", count_samples(*data)},
          {"cached", quantized.cached},      {"layers", count_layers(job.placement())},
          {"size_bytes", total_size(files)}, {"float_size_bytes", total_size(job.original().files)},
          {"notes", job.plan().notes}};
}

}  // namespace planish
