#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/installation.h"
#include "base/output_folder.h"
#include "deploy/build_record.h"
#include "deploy/recording.h"
#include "deploy/report_page.h"
#include "deploy/summaries.h"
#include "deploy/verdict.h"
#include "graph/io.h"

namespace planish {
namespace {

// Of the result that is being replaced: those that the new one may lack.
std::vector<std::string> old_files(const Path& folder) {
  std::vector<std::string> names;
  try {
    const Json report = Json::parse(read_file(folder / "report.json"));
    for (const std::string name : report.at("files")) {
      if ((name.starts_with("model.") || name.starts_with("baseline.")) && Path(name).filename() == name)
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

bool share_files(const Dataset& a, const Dataset& b, const Path& classes) {
  const auto spelled = [](const Path& file) {
    return std::filesystem::absolute(file).lexically_normal().string();
  };
  std::unordered_set<std::string> files;
  for (const Path& file : a.files()) files.insert(spelled(file));
  if (!classes.empty()) files.erase(spelled(classes));
  return std::ranges::any_of(b.files(), [&](const Path& file) { return files.contains(spelled(file)); });
}

void write_reports(const Path& folder, const Plan& plan, const Json& report) {
  write_file(folder / "plan.json", to_text(to_json(plan)));
  write_file(folder / "report.json", to_text(report));
  write_file(folder / "report.html", report_page(report));
}

Json run_deploy(const DeployOptions& options, const SearchLimits& limits, Job& job, const Path& folder,
                DeployRecord& record, Progress& progress) {
  const auto requested_samples = job.settings().samples;
  require_right_results(job.device().machine(), job.settings().processor, "the model");
  const SampleParts samples = split_samples(job, options.quantize.calibration);
  const auto evaluation_data = open_evaluation_data(options, job);
  record.add_data("calibration", *samples.calibration);
  if (evaluation_data) record.add_data("evaluation", *evaluation_data);

  RigOptions rig_options{
      {samples.calibration.get(), samples.held_out.get()}, options.threads, options.max_builds};
  if (evaluation_data) rig_options.data.push_back(evaluation_data.get());
  const auto rig = open_rig(job, rig_options, progress);
  const Runtime& runtime = rig->judge();

  OutputFolder output(folder);
  const std::vector<std::string> obsolete = old_files(folder);
  for (const auto& inputs : {job.inputs(), samples.calibration->files(),
                             evaluation_data ? evaluation_data->files() : std::vector<Path>{}}) {
    for (const auto& names : {rig->file_names(), obsolete, {"plan.json", "report.json", "report.html"}}) {
      for (const std::string& name : names) refuse_to_overwrite(folder / name, inputs);
    }
  }

  MetricOptions metric = metric_for(job, options.quantize.calibration, options.metric);
  // Calibration samples have no labels to give to the user's function.
  Quantizer quantizer(job, *samples.calibration, metric.score ? MetricOptions{} : metric,
                      options.quantize.cache, progress);

  std::optional<Referee> evaluator;
  if (evaluation_data) {
    const Assessment scored = require_plausible(
        evaluator.emplace(runtime, job.baseline(), *evaluation_data, metric, &rig->reference()),
        options.evaluation, progress);
    // The budget is in the metric that the report is in.
    if (!metric.score && scored.score) metric.name = scored.metric;
  }
  Referee referee(runtime, job.baseline(), *samples.search, metric, &rig->reference());
  require_plausible(referee, options.quantize.calibration.source, progress);

  const bool cache = options.quantize.cache && !metric.score;
  const Bench bench{job, quantizer, referee, *rig, cache ? std::optional(cache_folder()) : std::nullopt};
  const Placement widest(job.model(), job.placement().kernels(), widest_requests(job, *rig));
  const Units units(widest);
  const SearchResult result = search(bench, units, limits, progress);
  Referee held_out(runtime, job.baseline(), *samples.held_out, metric, &rig->reference());
  Delivery delivery = choose_delivery(bench, result, held_out, options.max_drop, progress);
  if (evaluator) {
    progress.begin("Evaluating", evaluation_data->size());
    add_evaluation(delivery, evaluator->assess(*rig->load(*delivery.build), progress), options.max_drop);
    delivery.evaluation_held_out =
        !share_files(*evaluation_data, *samples.calibration, options.quantize.calibration.classes);
    if (!delivery.evaluation_held_out)
      job.note("--eval and --calib share files, so the report may flatter the build");
  }

  if (job.target().compiler) {
    Referee& reported = evaluator ? *evaluator : held_out;
    progress.begin("Evaluating the baseline", reported.data().size());
    delivery.baseline = delivery.build->quantized
                            ? reported.assess(*rig->load(result.candidates[0]), progress)
                            : delivery.evaluation.value_or(delivery.held_out);
  }

  if (delivery.build->quantized) {
    job.set_recovery(delivery.build->recovery);
  } else {
    job.set_samples(requested_samples);
  }
  Plan plan = job.plan();
  plan.layers = delivery.placement.decisions();

  Json report = make_report(options, bench, samples, units, result, delivery, progress);
  record.identify(report);
  progress.begin("Writing");
  output.commit(
      [&](const Path& staging) {
        rig->save(staging, result.candidates[0], *delivery.build, delivery.build->quantized, report);
        write_reports(staging, plan, report);
      },
      obsolete);
  record.finish(report, delivery.build->model, folder);
  report["output"] = folder.string();
  return report;
}

}  // namespace

Json deploy(const DeployOptions& options, const Path& folder, Progress& progress) {
  const SearchLimits limits = limits_of(options);
  JobOptions job_options = options.quantize.job;
  job_options.searches = true;
  job_options.compiles = true;
  Job job(job_options, progress);
  job.adopt_recorded_processor();
  DeployRecord record(options, job, progress);
  try {
    return run_deploy(options, limits, job, folder, record, progress);
  } catch (...) {
    record.fail();
    throw;
  }
}

}  // namespace planish
