#include "deploy/search.h"

#include <cmath>
#include <ranges>

#include "base/error.h"

namespace planish {
namespace {

// Timings that differ by less than this are alike.
constexpr double least_gain = 1.03;
constexpr int most_rebuilds = 3;

class Search {
 public:
  Search(const Bench& bench, const Units& units, const SearchLimits& limits, Progress& progress)
      : bench_(bench), job_(bench.job), units_(units), limits_(limits), progress_(progress) {}

  SearchResult run() && {
    const auto add_float = [&](std::string name, const Model& model, const Assessment& assessment,
                               bool within_budget) {
      Build& build = result_.candidates.emplace_back(Variant{model}, std::move(name));
      build.assessment = assessment;
      build.within_budget = within_budget;
    };
    const Assessment reference = bench_.referee.assess_reference(progress_);
    if (is_costly()) {
      add_float(*job_.settings().half ? "FP16 baseline" : "FP32 baseline", job_.model(), reference, true);
      // If the baseline cannot be built and run, nothing else is worth waiting for.
      bench_.rig.load(result_.candidates[0]);
    } else {
      add_float("float, as given", job_.baseline(), reference, true);
      const Assessment simplified = judge(job_.model());
      add_float("float, simplified", job_.model(), simplified,
                simplified.estimated_drop.high <= limits_.max_drop);
    }
    try {
      const Progress::Deadline deadline(progress_, limits_.end);
      if (!job_.placement().int8_layers().empty()) explore();
    } catch (const OutOfTime&) {
      result_.timed_out = true;
    } catch (const BuildFailed& error) {
      result_.failure = error.what();
      bench_.job.note("the search ended early: " + result_.failure);
    }
    rank();
    return std::move(result_);
  }

 private:
  bool is_costly() const { return bench_.rig.builds_left().has_value(); }
  bool is_spent() const { return bench_.rig.measures() && bench_.rig.builds_left() == 0; }

  // Simple builds come first, so that there is something to deliver at any time limit.
  void explore() {
    const Recovery& wanted = job_.settings().recovery;
    const std::string codes(job_.codes());
    const bool starts_plain = wanted.automatic && !is_costly();
    if (starts_plain) confirm(codes, bench_.quantizer.make(job_.requests(), {}), job_.requests());
    const Recipe full = bench_.quantizer.make(job_.requests(), wanted);
    if (!starts_plain || !full.recovery.methods.empty())
      confirm(full.recovery.methods.empty() ? codes : codes + " with recovery", full, job_.requests());
    if (starts_plain) try_without_added_operators(full);
    // Without measured costs, a build with fewer INT8 layers could only be thought slower.

    if (is_spent() ||
        (!can_measure_times(bench_.rig) && result_.candidates.back().within_budget && !has_disputed()))
      return;
    const std::optional<Recipe> wider =
        has_disputed()
            ? std::optional(bench_.quantizer.make(requests_for(job_, units_, widest()), full.recovery))
            : std::nullopt;
    const Recipe& recipe = wider ? *wider : full;
    result_.tradeoffs = measure_tradeoffs(bench_, units_, recipe, full, progress_);
    if (wider) confirm(codes + ", depthwise layers too", *wider, requests_at(widest()));
    climb(recipe, make_ladder(*result_.tradeoffs));
  }

  Choice widest() const {
    Choice choice;
    for (size_t unit = 0; unit < units_.size(); ++unit) choice.push_back(units_.layer(unit).is_int8());
    return choice;
  }
  bool has_disputed() const { return widest() != choice_for(job_, units_, job_.requests()); }

  // Scales that no weights can take up cost time, which a looser budget need not pay.
  void try_without_added_operators(const Recipe& full) {
    const Build& plain = result_.candidates[2];
    const Build& recovered = result_.candidates.back();
    Recovery fewer = full.recovery;
    if (fewer.methods.erase(Method::equalize) + fewer.methods.erase(Method::smooth) == 0 ||
        fewer.methods.empty())
      return;
    // Fitting the layers seldom removes more than this share of the drop.
    constexpr double hope = 6;
    if (plain.within_budget || !recovered.within_budget ||
        plain.speedup < recovered.speedup * least_gain * least_gain ||
        plain.assessment.estimated_drop.high > hope * limits_.max_drop) {
      return;
    }
    confirm("INT8 with recovery, no rescaling", bench_.quantizer.make(job_.requests(), fewer),
            job_.requests());
  }

  // Each rung is first judged with the numbers of `full`, which is quick. The chosen one is then built in its
  // own right, and how much that changed corrects the judgement of the others.
  void climb(const Recipe& full, const std::vector<Choice>& ladder) {
    std::map<size_t, double> screened;
    const auto screen = [&](size_t rung) {
      const auto [entry, is_new] = screened.try_emplace(rung);
      if (is_new)
        entry->second =
            judge(bench_.quantizer.build(full, requests_at(ladder[rung])).model).estimated_drop.high;
      return entry->second;
    };
    double correction = 1;
    size_t first = 0;
    size_t end = ladder.size();
    for (int rebuild = 0; rebuild < most_rebuilds && !is_spent(); ++rebuild) {
      while (first < end && !promises_more(ladder[end - 1])) --end;
      if (first == end) return;
      const auto fails = [&](size_t rung) { return screen(rung) * correction > limits_.max_drop; };
      const auto rungs = std::views::iota(first, end);
      const size_t rung =
          fails(first) ? first + (std::ranges::partition_point(rungs, fails) - rungs.begin()) : first;
      if (rung == end && rebuild > 0) return;
      // Fitting the layers again may yet bring the last rung in.
      const size_t tried = std::min(rung, end - 1);
      const Requests requests = requests_at(ladder[tried], tried == 0);
      if (std::ranges::count(confirmed_, ladder[tried], &Confirmed::choice) > 0) {
        first = tried + 1;
        continue;
      }
      const auto in_float = std::ranges::count(widest(), true) - std::ranges::count(ladder[tried], true);
      const Build& built = confirm(fmt::format("{}, {} layers back in float", job_.codes(), in_float),
                                   bench_.quantizer.make(requests, full.recovery), requests);
      correction = built.assessment.estimated_drop.high / std::max(screen(tried), 1e-12);
      if (built.within_budget) {
        end = tried;

      } else {
        first = tried + 1;
      }
    }
  }

  // Whether a choice is predicted to beat all that is confirmed.
  bool promises_more(const Choice& choice) const {
    double best = predicted_ms(*result_.tradeoffs, Choice(choice.size()));
    for (const auto& [built, within_budget] : confirmed_) {
      if (within_budget) best = std::min(best, predicted_ms(*result_.tradeoffs, built));
    }
    return predicted_ms(*result_.tradeoffs, choice) * least_gain < best;
  }

  Requests requests_at(const Choice& choice, bool fastest = false) const {
    Requests requests = requests_for(job_, units_, choice);
    const Choice for_speed = fastest ? choice : cheapest_choice(*result_.tradeoffs, 0);
    for (size_t unit = 0; unit < units_.size(); ++unit) {
      const auto request = requests.find(units_.layer(unit).id());
      if (request == requests.end() || !request->second.reason.empty()) continue;
      request->second.reason = choice[unit] ? "the search chose INT8 for it, on the device"
                               : for_speed[unit]
                                   ? "in 8 bits it costs too much accuracy for the time that it saves"
                                   : "it is no faster in 8 bits, with its conversions";
    }
    return requests;
  }

  Assessment judge(const Model& model) {
    progress_.begin("Judging a candidate", bench_.referee.data().size());
    return bench_.referee.assess(model, progress_);
  }

  const Build& confirm(std::string name, const Recipe& recipe, const Requests& requests) {
    Build candidate{bench_.quantizer.build(recipe),
                    std::move(name),
                    true,
                    requests,
                    recipe.recovery,
                    recipe.layer_snr_db};
    candidate.assessment = judge(candidate.model);
    candidate.within_budget = candidate.assessment.estimated_drop.high <= limits_.max_drop;
    if (candidate.within_budget || !is_costly()) time({&candidate}, 0.5);
    confirmed_.push_back({choice_for(job_, units_, requests), candidate.within_budget});
    return result_.candidates.emplace_back(std::move(candidate));
  }

  // Times the candidates in turn with the baseline.
  void time(std::vector<Build*> candidates, double seconds) {
    if (!bench_.rig.measures()) return;
    candidates.insert(candidates.begin(), &result_.candidates.front());
    const auto latencies = bench_.rig.time({candidates.begin(), candidates.end()},
                                           {.seconds = seconds, .min_runs = seconds < 1 ? 5U : 15U});
    for (size_t index = 0; index < candidates.size(); ++index) {
      candidates[index]->latency = latencies[index];
      candidates[index]->speedup = latencies[0].median_ms / latencies[index].median_ms;
    }
  }

  void rank() {
    auto& all = result_.candidates;
    std::vector<Build*> finalists;
    for (Build& candidate : all | std::views::drop(1)) {
      if (candidate.within_budget) finalists.push_back(&candidate);
    }
    if (!bench_.rig.measures()) {
      // Each that kept the budget had more INT8 layers than the one before.
      for (const Build* finalist : finalists | std::views::reverse)
        result_.ranking.push_back(finalist - all.data());
      return result_.ranking.push_back(0);
    }
    time(finalists, std::clamp(100 * all[0].latency.value_or(Latency{}).median_ms / 1000, 1.0, 2.0));
    const size_t best_float =
        !is_costly() && all[1].within_budget && all[1].speedup * least_gain >= 1 ? 1 : 0;
    std::erase_if(finalists, [&](const Build* candidate) {
      return !candidate->quantized ||
             candidate->speedup < std::max(1.0, all[best_float].speedup) * least_gain;
    });
    // Of those that are as fast as the fastest, the most accurate.
    while (!finalists.empty()) {
      const double fastest = std::ranges::max(finalists, {}, &Build::speedup)->speedup;
      const auto best = std::ranges::min_element(finalists, {}, [&](const Build* candidate) {
        return candidate->speedup * least_gain < fastest ? INFINITY : candidate->assessment.loss;
      });
      result_.ranking.push_back(*best - all.data());
      finalists.erase(best);
    }
    result_.ranking.push_back(best_float);
  }

  const Bench& bench_;
  const Job& job_;
  const Units& units_;
  const SearchLimits& limits_;
  Progress& progress_;
  SearchResult result_;
  struct Confirmed {
    Choice choice;
    bool within_budget;
  };
  std::vector<Confirmed> confirmed_;
};

}  // namespace

SearchResult search(const Bench& bench, const Units& units, const SearchLimits& limits, Progress& progress) {
  return Search(bench, units, limits, progress).run();
}

}  // namespace planish
