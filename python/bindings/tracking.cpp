#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "bindings.h"
#include "deploy/graph_summary.h"
#include "graph/io.h"
#include "hub/benchmark.h"
#include "hub/run_commands.h"

namespace planish {
namespace {

using Text = const std::string&;

// For calls that are too short to be worth a thread of their own.
template <typename Call>
auto briefly(const Call& call) {
  const nb::gil_scoped_release released;
  LoggedProgress progress;
  return call(progress);
}

void def_tracker(nb::module_& module) {
  nb::class_<Tracker>(module, "Tracker")
      .def("__init__",
           [](Tracker* self, Text url, Text key) {
             new (self) Tracker(url.empty() ? logged_in_hub() : http::Address{url, key});
           })
      .def_prop_ro("url", &Tracker::url)
      .def("project_id",
           [](Tracker& self, Text name) {
             return briefly([&](Progress& progress) { return self.project_id(name, progress); });
           })
      .def("start",
           [](Tracker& self, Text project, Text type, Text name, Text parent, const Pairs& tags) {
             return briefly([&](Progress& progress) {
               return self.start({project, type, name, parent, tags}, progress);
             });
           })
      .def("log",
           [](Tracker& self, Text run, const Pairs& params,
              const std::vector<std::tuple<std::string, double, int64_t>>& metrics, const Pairs& tags) {
             Batch batch{.params = params, .tags = tags};
             for (const auto& [key, value, step] : metrics) batch.metrics.push_back({key, value, step});
             briefly([&](Progress& progress) { self.log(run, batch, progress); });
           })
      .def("log_artifact",
           [](Tracker& self, Text run, const Path& file, Text path) {
             interruptibly([&](Progress& progress) { self.log_artifact(run, file, path, progress); });
           })
      .def("log_graph",
           [](Tracker& self, Text run, const Path& model) {
             interruptibly([&](Progress& progress) {
               self.log_text(run, to_text(summarize_graph(load_model(model))), "graph.json", progress);
             });
           })
      .def("end", [](Tracker& self, Text run,
                     Text status) { briefly([&](Progress& progress) { self.end(run, status, progress); }); })
      .def("flush", [](Tracker& self) {
        return interruptibly([&](Progress& progress) { return self.flush(progress); });
      });
}

}  // namespace

void def_tracking(nb::module_& module) {
  def_tracker(module);
  def_command<std::string>(module, "show_run", [](Text run, Progress&) { return show_run(run); });
  def_command<std::string, std::string, Path>(module, "download_run", download_run);
  def_command<std::string>(module, "best_target", [](Text device, Progress& progress) {
    return Json(best_target(device, progress));
  });
  nb::class_<ExperimentOptions>(module, "ExperimentOptions")
      .def(nb::init<std::string, std::string, std::string, std::string, std::string>());
  def_command<ExperimentOptions>(module, "open_experiment",
                                 [](const ExperimentOptions& options, Progress& progress) {
                                   Tracker tracker;
                                   return open_experiment(tracker, options, progress);
                                 });
  def_command<JobOptions, std::string, bool, bool>(
      module, "benchmark",
      [](const JobOptions& job, Text opened, bool sends_weights, bool waits, Progress& progress) {
        return benchmark({.job = job, .opened = opened, .sends_weights = sends_weights, .waits = waits},
                         progress);
      });
}

}  // namespace planish
