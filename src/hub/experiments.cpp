#include "hub/experiments.h"

#include <nlohmann/json.hpp>

#include "tracking/fields.h"

namespace planish {
namespace {

// They become names of folders.
void require_name(const std::string& name, std::string_view what) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) ||
           std::string_view("()-_@:*&.").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (name.empty() || name.size() > 80 || name[0] == '.' || !std::ranges::all_of(name, is_allowed))
    fail<UsageError>("'{}' cannot name a {}: use up to 80 letters, digits and ()-_@:*&.", name, what);
}

}  // namespace

Json open_experiment(Tracker& tracker, const ExperimentOptions& options, Progress& progress) {
  constexpr size_t longest_description = 140;
  require_name(options.project, "project");
  require_name(options.baseline, "baseline");
  for (const std::string& name : {options.experiment, options.duplicate_from}) {
    if (!name.empty()) require_name(name, "experiment");
  }
  if (options.experiment == options.baseline)
    fail<UsageError>("an experiment needs another name than its baseline");
  if (options.experiment.empty() && !options.duplicate_from.empty())
    fail<UsageError>("duplicate_from needs an experiment to make");
  if (std::ranges::count_if(options.description, [](unsigned char byte) { return (byte & 0xC0) != 0x80; }) >
      longest_description)
    fail<UsageError>("a description may have at most {} characters", longest_description);
  const std::string project = tracker.project_id(options.project, progress);
  const bool is_cut_off = project.empty() || tracker.flush(progress) > 0;
  if (is_cut_off && !options.experiment.empty())
    fail("an experiment's baseline is looked up on {}, which cannot be reached", tracker.url());

  const auto find = [&](const std::string& name, const char* tag, const std::string& value) {
    std::vector<Json> runs;
    if (is_cut_off) return std::string();
    const std::string filter =
        fmt::format("attributes.run_name = '{}' AND tags.`{}` = '{}'", name, tag, value);
    tracker.use_backend([&](Backend& backend) {
      runs = backend.search("runs/search", {{"experiment_ids", {project}}, {"filter", filter}}, "runs", 1);
    });
    return runs.empty() ? "" : runs[0].at("info").at("run_id").get<std::string>();
  };
  const auto create = [&](const std::string& name, const std::string& parent, Pairs tags) {
    if (!options.description.empty()) tags.emplace_back("mlflow.note.content", options.description);
    std::string run = tracker.start(
        {options.project, parent.empty() ? "baseline" : "experiment", name, parent, tags}, progress);
    tracker.end(run, "SCHEDULED", progress);
    return run;
  };

  std::string name = options.baseline;
  std::string baseline = find(name, "planish.role", "baseline");
  std::string run;
  std::string source;
  if (options.experiment.empty()) {
    for (int copy = 1; !baseline.empty(); ++copy)
      baseline = find(name = fmt::format("{}_{}", options.baseline, copy), "planish.role", "baseline");
    if (name != options.baseline)
      progress.note(
          fmt::format("there is a baseline '{}' already, so this one is '{}'", options.baseline, name));
    run = baseline = create(name, "", {{"planish.role", "baseline"}});
  } else {
    if (baseline.empty())
      fail("project '{}' has no baseline '{}'; make that first, without an experiment", options.project,
           name);
    if (!options.duplicate_from.empty()) {
      source = find(options.duplicate_from, "planish.baseline", baseline);
      if (source.empty())
        fail("baseline '{}' has no experiment '{}' to duplicate", name, options.duplicate_from);
    }
    run = find(options.experiment, "planish.baseline", baseline);
    if (run.empty())
      run =
          create(options.experiment, baseline, {{"planish.baseline", baseline}, {"planish.source", source}});
  }
  return {{"run", run},
          {"baseline", name},
          {"baseline_run", baseline},

          {"folder", (options.experiment.empty() ? Path(options.project) / name
                                                 : Path(options.project) / name / options.experiment)
                         .string()},
          {"url", tracker.url().empty() ? "" : fmt::format("{}/runs/{}", tracker.url(), run)}};
}

}  // namespace planish
