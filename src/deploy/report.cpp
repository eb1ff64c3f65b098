#include "deploy/report.h"

#include <nlohmann/json.hpp>

#include "base/installation.h"

#include "deploy/profiling.h"
#include "deploy/summaries.h"

namespace planish {
namespace {

Json speedup_json(const Build& build) { return build.latency ? Json(build.speedup) : Json(); }
Json latency_json(const Build& build) {
  return build.latency ? to_json(*build.latency) : Json{{"latency_ms", nullptr}};
}

Json candidates_json(const Job& job, const SearchResult& search, const Delivery& delivery) {
  Json list = Json::array();
  for (const Build& build : search.candidates) {
    const Placement placement(job.model(), job.placement().kernels(), build.requests);
    list.push_back({{"name", build.name},
                    {"int8_layers", build.quantized ? placement.int8_layers().size() : 0},
                    {"recovery", to_string(build.recovery)},
                    {"speedup", speedup_json(build)},
                    {"median_ms", build.latency ? Json(build.latency->median_ms) : Json()},
                    {"estimated_drop", to_json(build.assessment)["estimated_drop"]},
                    {"within_budget", build.within_budget},
                    {"delivered", &build == delivery.build}});
    if (const auto why = delivery.rejected.find(build.name); why != delivery.rejected.end())
      list.back()["rejected"] = why->second;
  }
  return list;
}

Json layers_json(const Units& units, const SearchResult& search, const Delivery& delivery,
                 const std::vector<Layer>& float_profile) {
  const std::vector<double> before = units.times(float_profile);
  const std::vector<double> after = units.times(delivery.profile);
  const bool has_times =
      delivery.build->latency && !is_mostly_opaque(float_profile) && !is_mostly_opaque(delivery.profile);
  std::map<std::string, size_t> unit_numbers;
  for (size_t unit = 0; unit < units.size(); ++unit) unit_numbers[units.layer(unit).id()] = unit;

  Json list = Json::array();
  for (const Kernel& kernel : delivery.placement.kernels()) {
    if (!kernel.is_layer()) continue;
    Json layer{{"id", kernel.id()},
               {"op", kernel.node->op},
               {"group", kernel.node->group ? kernel.node->group->name : ""},
               {"precision", to_string(kernel.precision)},
               {"reason", kernel.reason}};
    if (const auto unit = unit_numbers.find(kernel.id()); unit != unit_numbers.end()) {
      if (has_times)
        layer.update({{"float_ms", before[unit->second]}, {"delivered_ms", after[unit->second]}});
      if (search.tradeoffs && search.tradeoffs->units[unit->second].starts_in_int8) {
        const Tradeoffs::Unit& measured = search.tradeoffs->units[unit->second];
        if (search.tradeoffs->is_measured) layer["int8_ms"] = measured.int8_ms;
        layer["sensitivity"] = measured.sensitivity;
      }
    }
    if (const auto ratio = delivery.build->layer_snr_db.find(kernel.id());
        ratio != delivery.build->layer_snr_db.end())
      layer["snr_db"] = ratio->second;
    if (const auto check = delivery.checks.find(kernel.id()); check != delivery.checks.end()) {
      layer["ran_in_integers"] = check->second.ran_in_integers;
      if (check->second.steps_from_simulation)
        layer["steps_from_simulation"] = *check->second.steps_from_simulation;
    }
    list.push_back(std::move(layer));
  }
  return list;
}

}  // namespace

Json make_report(const DeployOptions& options, const Bench& bench, const SampleParts& samples,
                 const Units& units, const SearchResult& search, const Delivery& delivery,
                 Progress& progress) {
  const Job& job = bench.job;

  const Path& calibration_source = options.quantize.calibration.source;
  Json report{{"format", "planish-report"},
              {"version", 1},
              {"planish", version()},
              {"command", options.command},
              {"model", options.quantize.job.model.string()},
              {"target", job.plan().target},
              {"settings", job.plan().settings},
              {"device", bench.rig.describe()},
              {"verdict",
               {{"quantized", delivery.build->quantized},
                {"build", delivery.build->name},
                {"text", delivery.verdict},
                {"timed_out", search.timed_out},
                {"contradicted", delivery.contradicted}}},
              {"budget", {{"metric", delivery.held_out.metric}, {"max_drop", options.max_drop}}},
              {"samples",
               {{"data", calibration_source.string()},
                {"calibration", count_samples(*samples.calibration)},
                {"search", count_samples(*samples.search)},
                {"held_out", count_samples(*samples.held_out)},
                {"disjoint", samples.disjoint}}},
              {"held_out", to_json(delivery.held_out)},
              {"evaluation", to_json(delivery.evaluation.value_or(delivery.held_out))},
              {"float", latency_json(search.candidates[0])},
              {"delivered", latency_json(*delivery.build)},
              {"speedup", speedup_json(*delivery.build)},
              {"candidates", candidates_json(job, search, delivery)},
              {"layers", count_layers(delivery.placement)},
              {"notes", job.plan().notes}};
  std::vector<std::string> warnings = doubts(delivery.build->latency.value_or(Latency{}));
  if (warnings.empty()) warnings = doubts(search.candidates[0].latency.value_or(Latency{}));
  if (const std::string fallback =
          fallback_warning(bench.rig.measures() ? job.runtime() : bench.rig.judge(), delivery.profile);
      !fallback.empty())
    warnings.push_back(fallback);
  if (is_mostly_opaque(delivery.profile))
    warnings.emplace_back(
        "the runtime hides many layers in one, so their own times and precisions are not known");
  for (const std::string& warning : warnings) {
    report["notes"].push_back(warning);
    progress.note(warning);
  }
  report["evaluation"]["data"] = (delivery.evaluation ? options.evaluation : calibration_source).string();
  report["evaluation"]["held_out"] = delivery.evaluation ? delivery.evaluation_held_out : samples.disjoint;
  report["evaluation"]["simulated"] = !bench.rig.measures();
  report["float"]["name"] = search.candidates[0].name;
  if (delivery.baseline) report["float"]["evaluation"] = to_json(*delivery.baseline);
  if (job.target().compiler && bench.rig.measures())
    report["delivered"]["reformats"] = reformats_json(delivery.profile);
  report["delivered"]["layers"] = to_json(delivery.profile);
  report["layers"]["each"] = layers_json(units, search, delivery, bench.rig.profile({job.model()}));
  report["layers"]["not_run_in_integers"] = Json::array();
  for (const auto& [id, check] : delivery.checks) {
    if (!check.ran_in_integers) report["layers"]["not_run_in_integers"].push_back(id);
  }
  return report;
}

}  // namespace planish
