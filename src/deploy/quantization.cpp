#include "deploy/quantization.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/installation.h"
#include "base/shell.h"
#include "deploy/build_record.h"
#include "deploy/loading.h"
#include "deploy/samples.h"
#include "deploy/summaries.h"
#include "graph/io.h"

#include "quant/qdq.h"

namespace planish {

MetricOptions metric_for(const Job& job, const DataOptions& data, MetricOptions given) {
  const Values& outputs = job.model().graph().outputs;
  if (!given.name.empty() || given.score || !given.layout.empty() || outputs.size() != 1 ||
      outputs[0]->rank() != 2)
    return given;
  const Value& scores = *outputs[0];
  const int64_t classes = scores.size(1).value_or(0);
  const bool normalized =
      scores.producer && (scores.producer->is("Softmax") || scores.producer->is("LogSoftmax"));
  const bool imagenet = data.preprocess.preset == "imagenet" && (classes == 1000 || classes == 1001);
  if (classes > 1 && (normalized || imagenet || scores.name == "logits")) given.name = "top1";
  return given;
}

Quantizer::Quantizer(Job& job, const Dataset& data, const MetricOptions& metric, bool cache,
                     Progress& progress)
    : progress_(progress),
      referee_(simulator(job.target().description.arithmetic), job.model(), data, metric),
      workshop_{.runtime = simulator(job.target().description.arithmetic),
                .model = job.model(),
                .find_kernels = [&job](const Model& model) { return job.kernels_of(model); },
                .data = data,
                .scheme = job.settings().scheme,
                .arithmetic = job.target().description.arithmetic,
                .cache = cache ? std::optional(cache_folder()) : std::nullopt,
                .loss =
                    [this](const Model& model, const std::vector<size_t>& feeds) {
                      progress_.begin("Checking on other samples", feeds.size());
                      return referee_.typical_loss(model, progress_, feeds);
                    }} {
  job.advance_to(Phase::quantize);
  if (job.device().settings().calibrates) {
    const Runtime& runtime = job.device().runtime("onnxruntime");
    if (!runtime.provider().empty())
      warn_of_fallback(runtime, *runtime.load(to_image(job.model())), progress);
    workshop_.calibrator = &runtime;
  }
  const Feed feed = data.feed(0);
  if (!job.verify(feed).skipped.empty()) job.require_support(job.model());
  if (const std::string outside = outside_ranges(job.shapes(), job.original().signature().inputs, feed);
      !outside.empty()) {
    job.note(fmt::format("accuracy is measured at a size that --shape excludes: in '{}', {}",
                         data.describe(0), outside));
  }
  if (job.placement().int8_layers().empty())
    job.note(fmt::format("no layer is left that can become {}", job.codes()));
}

Recipe Quantizer::make(const Requests& requests, const Recovery& recovery) {
  return make_recipe(workshop_, requests, recovery, progress_);
}

Variant Quantizer::build(const Recipe& recipe) const {
  return {insert_qdq(recipe.placement, recipe.parameters, workshop_.arithmetic), recipe.model};
}

Variant Quantizer::build(const Recipe& recipe, const Requests& requests) const {
  const Placement placement(*recipe.model, recipe.placement.kernels(), requests);
  return {insert_qdq(placement, recipe.parameters, workshop_.arithmetic), recipe.model};
}

Json quantize(const QuantizeOptions& options, const Path& output, Progress& progress) {
  Job job(options.job, progress);
  if (!job.device().settings().calibrates) job.leave_device();
  job.adopt_recorded_processor();
  const auto data = open_calibration_data(job, options.calibration);
  refuse_to_overwrite(output, job.inputs());
  refuse_to_overwrite(output, data->files());
  require_writable(output);
  Quantizer quantizer(job, *data, metric_for(job, options.calibration, {}), options.cache, progress);
  const Recipe recipe = quantizer.make(job.requests(), job.settings().recovery);
  Variant built = quantizer.build(recipe);
  Model& model = built.model;
  std::vector<std::string> command;
  if (const auto& compiler = job.target().compiler) {
    EngineBuilder builder(job, data.get(), progress);
    if (!job.shapes().empty()) builder.choose_shapes({});
    Deliverable finished = builder.finish(built);
    command = compiler->command(output, {finished.precisions, builder.shapes()});
    model = std::move(finished.model);
    try {
      job.require_support(model);
    } catch (const Error& error) {
      job.note(error.what());
    }
  }
  if (!recipe.parameters.weights.empty()) record_build(model, job);
  progress.begin("Writing");
  const auto files = save_model(model, output);
  return {{"output", output.string()},
          {"target", job.plan().target},
          {"settings", job.plan().settings},
          {"samples", count_samples(*data)},
          {"cached", recipe.cached},
          {"recovery", to_string(recipe.recovery)},
          {"layers", count_layers(job.placement())},
          {"build_command", shell_line(command)},
          {"size_bytes", total_size(files)},
          {"float_size_bytes", total_size(job.original().files)},
          {"notes", job.plan().notes}};
}

}  // namespace planish
