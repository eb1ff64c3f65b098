#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/installation.h"
#include "base/output_folder.h"
#include "base/parallel.h"
#include "deploy/build_record.h"
#include "deploy/evaluation.h"
#include "deploy/profiling.h"
#include "deploy/quantization.h"
#include "deploy/summaries.h"
#include "graph/io.h"

namespace planish {
namespace {

constexpr auto result_files = std::to_array<std::string_view>({"model.onnx", "plan.json", "report.json"});

// The weights file of the result that is being replaced, if it has one.
std::vector<std::string> old_weight_files(const Path& folder) {
  std::vector<std::string> names;
  try {
    const Json report = Json::parse(read_file(folder / "report.json"));
    for (const std::string name : report.at("files")) {
      if (name.starts_with("model.onnx.") && name.ends_with(".data") && Path(name).filename() == name)
        names.push_back(name);
    }
  } catch (const std::exception&) {
    names.clear();
  }
  return names;
}

}  // namespace

Json deploy(const DeployOptions& options, const Path& folder, Progress& progress) {
  Job job(options.quantize.job, progress);
  require_right_results_here(job.settings().processor, "the model");
  const auto calibration = open_calibration_data(job, options.quantize.calibration);
  DataOptions report_data = options.quantize.calibration;
  report_data.labels = true;
  if (!options.evaluation.empty()) report_data.source = options.evaluation;
  const auto evaluation_data = open_dataset(report_data, job.original().signature());

  OutputFolder output(folder);
  const std::vector<std::string> obsolete = old_weight_files(folder);
  for (const auto& inputs : {job.inputs(), calibration->files(), evaluation_data->files()}) {
    for (const std::string_view name : result_files) refuse_to_overwrite(folder / name, inputs);
    for (const std::string& name : obsolete) refuse_to_overwrite(folder / name, inputs);
  }

  const Quantized quantized = quantize_job(job, *calibration, options.quantize.cache, progress);
  const Runtime& runtime = job.target().runtime();
  const Artifact float_build = to_image(job.model());
  const Artifact int8_build = to_image(quantized.model);
  progress.begin("Compiling");
  const Assessment evaluation = [&] {
    const auto reference = runtime.load(float_build, {.threads = 1});
    const Metric metric =
        choose_metric({}, job.original().signature(), *evaluation_data,
                      run_sample(*reference, *evaluation_data, 0, evaluation_data->feed(0)));
    return evaluate(metric, *runtime.load(int8_build, {.threads = 1}), reference.get(), *evaluation_data,
                    progress);
  }();

  const Feed feed = job.shapes().empty()
                        ? calibration->feed(0)
                        : random_feed(job.original().signature().inputs, usual_shapes(job.shapes()), 1, 32);
  const auto float_session = runtime.load(float_build, {.threads = options.threads});
  const auto int8_session = runtime.load(int8_build, {.threads = options.threads});
  const auto latencies =
      time_sessions(std::array{float_session.get(), int8_session.get()}, feed, {.seconds = 2}, progress);
  const auto layers = profile_layers(runtime, int8_build, feed, options.threads, 1, progress);

  Json report{
      {"format", "planish-report"},
      {"version", 1},
      {"planish", version()},
      {"model", options.quantize.job.model.string()},
      {"target", job.plan().target},
      {"settings", job.plan().settings},
      {"device",
       {{"processor", processor_name()},
        {"family", to_string(this_processor())},
        {"threads", options.threads == 0 ? worker_count() : options.threads},
        {"runtime", fmt::format("{} {}", runtime.name(), runtime.version())}}},
      {"calibration",
       {{"data", options.quantize.calibration.source.string()}, {"samples", count_samples(*calibration)}}},
      {"evaluation", {{"data", report_data.source.string()}, {"held_out", !options.evaluation.empty()}}},
      {"float", to_json(latencies[0])},
      {"delivered", to_json(latencies[1])},
      {"speedup", latencies[0].median_ms / latencies[1].median_ms},
      {"layers", count_layers(job.placement())},
      {"notes", job.plan().notes}};
  report["evaluation"].update(to_json(evaluation));
  report["layers"]["not_run_in_integers"] = kernels_not_in_integers(job.placement(), layers);
  report["float"]["size_bytes"] = total_size(job.original().files);
  report["delivered"]["layers"] = to_json(layers);

  progress.begin("Writing");
  output.commit(
      [&](const Path& staging) {
        const auto files = save_model(quantized.model, staging / "model.onnx");
        report["delivered"]["size_bytes"] = total_size(files);
        for (const Path& file : files) report["files"].push_back(file.filename().string());
        write_file(staging / "plan.json", to_text(to_json(job.plan())));
        write_file(staging / "report.json", to_text(report));
      },
      obsolete);
  report["output"] = folder.string();
  return report;
}

}  // namespace planish
