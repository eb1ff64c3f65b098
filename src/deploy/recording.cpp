#include "deploy/recording.h"

#include <nlohmann/json.hpp>

#include "deploy/graph_summary.h"
#include "tracking/fields.h"

namespace planish {
namespace {

using Pointer = Json::json_pointer;

std::vector<Point> numbers(const Json& from,
                           std::initializer_list<std::pair<const char*, const char*>> places) {
  std::vector<Point> points;
  for (const auto& [key, place] : places) {
    if (from.contains(Pointer(place)) && from[Pointer(place)].is_number())
      points.push_back({key, from[Pointer(place)]});
  }
  return points;
}

std::vector<Point> accuracy_of(const Json& assessment) {
  return numbers(assessment, {{"accuracy", "/score"},
                              {"top5", "/top5"},
                              {"drop", "/drop/points"},
                              {"estimated_drop", "/estimated_drop/points"},
                              {"agreement", "/agreement"}});
}

std::vector<Point> speed_of(const Json& build) {
  return numbers(build, {{"latency_ms", "/latency_ms/median"},
                         {"latency_p99_ms", "/latency_ms/p99"},
                         {"throughput_qps", "/throughput_qps"},
                         {"size_bytes", "/size_bytes"}});
}

void append(std::vector<Point>& points, const std::vector<Point>& more) {
  points.insert(points.end(), more.begin(), more.end());
}

}  // namespace

Pairs device_tags(const Json& device) {
  Pairs tags;
  for (const char* key : {"name", "host", "processor", "runtime", "provider", "system"}) {
    if (device.contains(key)) tags.emplace_back(fmt::format("device.{}", key), device[key]);
  }
  return tags;
}

DeployRecord::DeployRecord(const DeployOptions& options, const Job& job, Progress& progress)
    : progress_(progress) {
  const Path& model = options.quantize.job.model;
  project_ = options.project.empty() ? model.stem().string() : options.project;
  attempt([&] {
    tracker_ = std::make_unique<Tracker>();
    run_ = tracker_->start(
        {project_, "graph", fmt::format("deploy {} for {}", model.filename().string(), job.plan().target)},
        progress_);
    const Pairs params{{"model", model.string()},
                       {"model_hash", job.plan().model_fingerprint},
                       {"target", job.plan().target},
                       {"max_drop", fmt::to_string(options.max_drop)},
                       {"command", options.command.substr(0, longest_param)}};
    tracker_->log(run_, {.params = params}, progress_);
  });
}

void DeployRecord::attempt(const std::function<void()>& work) {
  if (!run_.empty() && !tracker_) return;
  try {
    work();
  } catch (const std::exception& error) {
    progress_.note(fmt::format("this run is not recorded: {}", error.what()));
    tracker_.reset();
    run_ = "lost";
  }
}

void DeployRecord::add_data(const std::string& role, const Dataset& data) {
  attempt([&] { tracker_->log(run_, {.params = {{role + "_hash", data.fingerprint().hex()}}}, progress_); });
}

void DeployRecord::identify(Json& report) {
  if (tracker_)
    report["run"] = {
        {"id", run_},
        {"url", tracker_->url().empty() ? "" : fmt::format("{}/runs/{}", tracker_->url(), run_)}};
}

void DeployRecord::add_child(const std::string& type, const std::string& name, const std::string& parent,
                             const Batch& batch, std::string* id) {
  const std::string run = tracker_->start({project_, type, name, parent, batch.tags}, progress_);
  tracker_->log(run, {batch.params, batch.metrics}, progress_);
  tracker_->end(run, "FINISHED", progress_);
  if (id) *id = run;
}

void DeployRecord::add_candidates(const Json& report, const std::string& graph, const Path& folder) {
  std::string baseline;
  for (const Json& build : report["candidates"]) {
    const bool is_delivered = build["delivered"];
    Batch batch{.params = {{"recovery", build["recovery"]}, {"int8_layers", build["int8_layers"].dump()}},
                .metrics = numbers(build, {{"latency_ms", "/median_ms"},
                                           {"speedup", "/speedup"},
                                           {"estimated_drop", "/estimated_drop/points"}}),
                .tags = device_tags(report["device"])};
    batch.tags.emplace_back("outcome", is_delivered                     ? "delivered"
                                       : build["within_budget"] == true ? "within budget"
                                                                        : "over budget");
    batch.tags.push_back(baseline.empty() ? Pairs::value_type{"planish.role", "baseline"}
                                          : Pairs::value_type{"planish.baseline", baseline});
    std::string run;
    add_child("compile", build["name"], run_, batch, &run);
    if (is_delivered || baseline.empty()) {
      const Json& measured = report[is_delivered ? "delivered" : "float"];
      const Json scored =
          is_delivered
              ? report["evaluation"]
              : measured.value("evaluation", report["evaluation"].value("reference", Json::object()));
      if (!report["device"].is_null())
        add_child("profile", "Latency", run,
                  {.metrics = speed_of(measured), .tags = device_tags(report["device"])});
      add_child("eval", "Accuracy", run,
                {.params = {{"data", report["evaluation"]["data"]}, {"metric", report["budget"]["metric"]}},
                 .metrics = accuracy_of(scored)});
      std::vector<Point> headline = numbers(scored, {{"accuracy", "/score"}});
      append(headline, numbers(measured, {{"size_bytes", "/size_bytes"}}));
      tracker_->log(run, {.metrics = headline}, progress_);
    }
    if (is_delivered) {
      tracker_->log_text(run, graph, "graph.json", progress_);
      tracker_->log_artifact(run, folder / "report.json", "report.json", progress_);
    }
    if (baseline.empty()) baseline = run;
  }
}

void DeployRecord::finish(const Json& report, const Model& delivered, const Path& folder) {
  attempt([&] {
    Batch batch{.metrics = speed_of(report["delivered"]), .tags = device_tags(report["device"])};
    append(batch.metrics, accuracy_of(report["evaluation"]));
    append(batch.metrics, numbers(report, {{"speedup", "/speedup"}}));
    for (const auto& [key, value] : report["settings"].items()) batch.params.emplace_back(key, value);
    batch.tags.emplace_back("mlflow.note.content",
                            report["verdict"]["text"].get<std::string>().substr(0, longest_tag));
    tracker_->log(run_, batch, progress_);
    const std::string graph = to_text(summarize_graph(delivered));
    add_candidates(report, graph, folder);
    tracker_->log_text(run_, graph, "graph.json", progress_);
    std::vector<std::string> names = report["files"];
    names.insert(names.end(), {"plan.json", "report.json", "report.html"});
    for (const std::string& name : names) tracker_->log_artifact(run_, folder / name, name, progress_);
    tracker_->end(run_, report["verdict"]["contradicted"] == true ? "FAILED" : "FINISHED", progress_);
  });
}

void DeployRecord::fail() {
  attempt([&] {
    try {
      throw;
    } catch (const Cancelled&) {
      tracker_->end(run_, "KILLED", progress_);
    } catch (const std::exception& error) {
      tracker_->log(run_, {.tags = {{"planish.error", std::string(error.what()).substr(0, longest_tag)}}},
                    progress_);
      tracker_->end(run_, "FAILED", progress_);
    }
  });
}

}  // namespace planish
