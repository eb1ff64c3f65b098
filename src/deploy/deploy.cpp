#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/installation.h"
#include "base/output_folder.h"
#include "deploy/build_record.h"
#include "deploy/report_page.h"
#include "deploy/summaries.h"
#include "deploy/verdict.h"
#include "graph/io.h"

namespace planish {
namespace {

constexpr auto result_files =
    std::to_array<std::string_view>({"model.onnx", "plan.json", "report.json", "report.html"});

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

SearchLimits limits_of(const DeployOptions& options) {
  if (!(options.max_drop >= 0))
    fail<UsageError>("the largest drop must be 0 or more points, not {}", options.max_drop);
  SearchLimits limits{options.max_drop};
  if (const auto seconds = options.time_limit) {
    constexpr double most_seconds = 1e8;
    if (!(*seconds > 0 && *seconds <= most_seconds))
      fail<UsageError>("the time limit must be above 0 and at most {:g} seconds, not {}", most_seconds,
                       *seconds);
    limits.end =
        std::chrono::steady_clock::now() + std::chrono::milliseconds(static_cast<int64_t>(*seconds * 1000));
  }
  return limits;
}

std::unique_ptr<Dataset> open_evaluation_data(const DeployOptions& options, const Job& job) {
  if (options.evaluation.empty()) return nullptr;
  DataOptions data = options.quantize.calibration;
  data.source = options.evaluation;
  return open_dataset(data, job.original().signature());
}

// If the float model fails on these labels, any build would keep a budget that is measured with them.
Assessment require_plausible(Referee& referee, const Path& source, Progress& progress) {
  progress.begin("Scoring the float model", referee.data().size());
  Assessment assessment = referee.assess_reference(progress);
  if (!assessment.implausible.empty()) fail("on '{}', {}", source.string(), assessment.implausible);
  return assessment;
}

bool share_files(const Dataset& a, const Dataset& b) {
  const auto spelled = [](const Path& file) {
    return std::filesystem::absolute(file).lexically_normal().string();
  };
  std::unordered_set<std::string> files;
  for (const Path& file : a.files()) files.insert(spelled(file));
  return std::ranges::any_of(b.files(), [&](const Path& file) { return files.contains(spelled(file)); });
}

Feed timing_feed(const Job& job, const Dataset& data) {
  if (job.shapes().empty()) return data.feed(0);
  return random_feed(job.original().signature().inputs, test_shapes(job.shapes()), 1, 32);
}

void write_result(const Path& folder, const Model& model, const Plan& plan, Json& report) {
  const auto files = save_model(model, folder / "model.onnx");
  report["delivered"]["size_bytes"] = total_size(files);
  for (const Path& file : files) report["files"].push_back(file.filename().string());
  write_file(folder / "plan.json", to_text(to_json(plan)));
  write_file(folder / "report.json", to_text(report));
  write_file(folder / "report.html", report_page(report));
}

}  // namespace

Json deploy(const DeployOptions& options, const Path& folder, Progress& progress) {
  const SearchLimits limits = limits_of(options);
  JobOptions job_options = options.quantize.job;
  job_options.searches = true;
  Job job(job_options, progress);
  job.adopt_recorded_processor();
  const auto requested_samples = job.settings().samples;
  require_right_results(job.device().machine(), job.settings().processor, "the model");
  const SampleParts samples = split_samples(job, options.quantize.calibration);
  const auto evaluation_data = open_evaluation_data(options, job);

  OutputFolder output(folder);
  const std::vector<std::string> obsolete = old_weight_files(folder);
  for (const auto& inputs : {job.inputs(), samples.calibration->files(),
                             evaluation_data ? evaluation_data->files() : std::vector<Path>{}}) {
    for (const std::string_view name : result_files) refuse_to_overwrite(folder / name, inputs);
    for (const std::string& name : obsolete) refuse_to_overwrite(folder / name, inputs);
  }
  const Runtime& runtime = job.runtime();

  MetricOptions metric = metric_for(job, options.quantize.calibration, options.metric);
  // Calibration samples have no labels to give to the user's function.
  Quantizer quantizer(job, *samples.calibration, metric.score ? MetricOptions{} : metric,
                      options.quantize.cache, progress);

  std::optional<Referee> evaluator;
  if (evaluation_data) {
    const Assessment scored = require_plausible(
        evaluator.emplace(runtime, job.baseline(), *evaluation_data, metric), options.evaluation, progress);
    // The budget is in the metric that the report is in.
    if (!metric.score && scored.score) metric.name = scored.metric;
  }
  Referee referee(runtime, job.baseline(), *samples.search, metric);
  require_plausible(referee, options.quantize.calibration.source, progress);

  const Feed feed = timing_feed(job, *samples.calibration);
  const bool cache = options.quantize.cache && !metric.score;
  const Bench bench{job,  quantizer,       referee,
                    feed, options.threads, cache ? std::optional(cache_folder()) : std::nullopt};
  const Units units(job.placement());
  const SearchResult result = search(bench, units, limits, progress);
  Referee held_out(runtime, job.baseline(), *samples.held_out, metric);
  Delivery delivery = choose_delivery(bench, result, held_out, options.max_drop, progress);
  if (evaluator) {
    progress.begin("Evaluating", evaluation_data->size());
    add_evaluation(delivery, evaluator->assess(delivery.build->model, progress), options.max_drop);
    delivery.evaluation_held_out = !share_files(*evaluation_data, *samples.calibration);
    if (!delivery.evaluation_held_out)
      job.note("--eval and --calib share files, so the report may flatter the build");
  }

  if (delivery.build->quantized) {
    job.set_recovery(delivery.build->recovery);
  } else {
    job.set_samples(requested_samples);
  }
  Plan plan = job.plan();
  plan.layers = delivery.placement.decisions();
  Model model = delivery.build->model;
  (delivery.build->quantized ? record_build : record_shapes)(model, job);
  Json report = make_report(options, bench, samples, units, result, delivery, progress);
  progress.begin("Writing");
  output.commit([&](const Path& staging) { write_result(staging, model, plan, report); }, obsolete);
  report["output"] = folder.string();
  return report;
}

}  // namespace planish
