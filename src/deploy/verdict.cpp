#include "deploy/verdict.h"

#include "deploy/summaries.h"

namespace planish {
namespace {

std::string why_float(const Job& job, const SearchResult& search,
                      const std::map<std::string, std::string>& rejected, double max_drop) {
  if (job.placement().int8_layers().empty())
    return fmt::format("no layer is planned to become {}, for the reasons in the plan", job.codes());
  if (!rejected.empty())
    return fmt::format("the build '{}' {}", rejected.begin()->first, rejected.begin()->second);
  const Build* accurate = nullptr;
  const Build* fast = nullptr;
  for (const Build& build : search.candidates) {
    if (!build.quantized) continue;
    if (build.within_budget && (!fast || build.speedup > fast->speedup)) fast = &build;
    if (!accurate || build.assessment.estimated_drop.high < accurate->assessment.estimated_drop.high)
      accurate = &build;
  }
  if (!accurate && !search.failure.empty()) return search.failure;
  if (!accurate) return fmt::format("the time limit came before any {} build was confirmed", job.codes());
  const std::string_view in_time = search.timed_out ? " within the time limit" : "";
  if (fast)
    return fmt::format(
        "no {} build that keeps the budget was faster{}; the best ran at {:.2f}x the given model's speed, "
        "and this at {:.2f}x",
        job.codes(), in_time, fast->speedup, search.candidates[search.ranking.back()].speedup);
  return fmt::format("no faster {} build kept the budget of {:g} points{}; the nearest may lose {:.2f}{}",
                     job.codes(), max_drop, in_time, accurate->assessment.estimated_drop.high,
                     accurate->latency ? fmt::format(" and ran at {:.2f}x", accurate->speedup) : "");
}

std::string why_quantized(const Job& job, const SearchResult& search, const Delivery& delivery,
                          double max_drop) {
  const Build& build = *delivery.build;
  return fmt::format(
      "Delivered '{}'{}{}, with an estimated drop of {:.2f} points against a budget of {:g}.", build.name,
      build.latency
          ? fmt::format(", {:.2f}x as fast as {}", build.speedup, *job.settings().half ? "FP16" : "float")
          : "",
      search.timed_out ? " and the best confirmed within the time limit" : "",
      delivery.held_out.estimated_drop.value, max_drop);
}

// Empty if there is nothing against it.
std::string objection(const Delivery& delivery, double max_drop) {
  if (!delivery.build->quantized) return "";
  if (const double drop = delivery.held_out.estimated_drop.value; !(drop <= max_drop)) {
    return fmt::format("lost an estimated {:.2f} points on the held-out samples", drop);
  }
  for (const auto& [id, check] : delivery.checks) {
    if (check.is_wrong())
      return fmt::format("was {:.0f} steps from its simulation in layer '{}'", *check.steps_from_simulation,
                         id);
  }
  return "";
}

}  // namespace

Delivery choose_delivery(const Bench& bench, const SearchResult& search, Referee& held_out, double max_drop,
                         Progress& progress) {
  const Job& job = bench.job;
  Rig& rig = bench.rig;
  std::map<std::string, std::string> rejected;
  for (size_t rank = 0;; ++rank) {
    const Build& build = search.candidates[search.ranking.at(rank)];
    Requests requests = build.requests;
    if (!build.quantized) {
      requests = job.requests();
      std::erase_if(requests,
                    [](const auto& request) { return request.second.precision == Precision::int8; });
      for (const Kernel* layer : job.placement().int8_layers())
        requests[layer->id()] = {Precision::floating, std::string(float_verdict_reason)};
    }
    Delivery delivery{&build, Placement(job.model(), job.placement().kernels(), requests)};
    progress.begin("Judging on held-out samples", held_out.data().size());
    delivery.held_out = held_out.assess(*rig.load(build), progress);
    delivery.profile = rig.profile(build);
    if (build.quantized)
      delivery.checks = rig.check(delivery.placement, build, delivery.profile, held_out.data().feed(0));
    if (std::string against = objection(delivery, max_drop); !against.empty()) {
      rejected[build.name] = std::move(against);
      continue;
    }
    delivery.verdict = build.quantized
                           ? why_quantized(job, search, delivery, max_drop)
                           : fmt::format("Delivered {}: {}.",
                                         std::ranges::any_of(job.placement().kernels(), was_quantized_before)
                                             ? "the model in the precisions that it came in"
                                             : "the float build",
                                         why_float(job, search, rejected, max_drop));
    if (const double drop = delivery.held_out.estimated_drop.value;
        *job.settings().half && !(drop <= max_drop)) {
      delivery.contradicted = true;
      delivery.verdict +=
          fmt::format(" But in FP16 it loses an estimated {:.2f} points: try --floats fp32.", drop);
    }
    if (!rig.measures()) delivery.verdict += " Latency was not measured, and the accuracy is simulated.";
    delivery.rejected = std::move(rejected);
    return delivery;
  }
}

void add_evaluation(Delivery& delivery, Assessment evaluation, double max_drop) {
  const Interval drop = evaluation.drop.value_or(evaluation.estimated_drop);
  delivery.evaluation = std::move(evaluation);
  if (!delivery.build->quantized || !(drop.low > max_drop)) return;
  delivery.contradicted = true;
  delivery.verdict += fmt::format(
      " But on the --eval samples it loses {:.2f} points, which is over the budget: they differ from the "
      "--calib samples, so calibrate on more that are like them.",
      drop.value);
}

}  // namespace planish
