#include <cmath>

#include "base/error.h"
#include "metrics/intervals.h"
#include "metrics/judges.h"

namespace planish {
namespace {

class FunctionJudge : public Judge {
 public:
  FunctionJudge(const Dataset& data, ScoreFunction score) : data_(data), score_(std::move(score)) {}

  void add(size_t feed, const Outputs& found, const Outputs* reference) override {
    Scored scored{.samples = static_cast<double>(data_.sample_count(feed)),
                  .found = score_(data_, feed, found)};
    if (reference) scored.reference = score_(data_, feed, *reference);
    if (const double trusted = scored.reference.value_or(scored.found); !std::isfinite(trusted))
      fail("the metric gives {} for '{}', which is not a score", trusted, data_.describe(feed));
    feeds_.put(feed, {scored});
  }

  void assess(Assessment& assessment) const override {
    const std::vector<Scored> feeds = feeds_.all();
    std::vector<double> scores;
    std::vector<double> drops;
    bool broken = false;
    for (const Scored& feed : feeds) {
      const double weight =
          feed.samples * static_cast<double>(feeds.size()) / static_cast<double>(assessment.samples);
      const double wanted = feed.reference.value_or(feed.found);
      const double found = std::isfinite(feed.found) ? feed.found : wanted - 100;
      broken = broken || !std::isfinite(feed.found);
      scores.push_back(weight * found);
      drops.push_back(weight * (wanted - found));
    }
    assessment.score = mean_interval(scores).value;
    if (!feeds.front().reference) return;
    assessment.drop = mean_interval(drops);
    assessment.reference_score = *assessment.score + assessment.drop->value;
    assessment.estimated_drop = larger(*assessment.drop, broken ? Interval{100, 100, 100} : Interval{});
  }

 private:
  struct Scored {
    double samples;
    double found;
    std::optional<double> reference;
  };

  const Dataset& data_;
  ScoreFunction score_;
  Records<Scored> feeds_;
};

}  // namespace

MakeJudge judge_by_function(const ScoreFunction& score) {
  const ScoreFunction one_at_a_time = [score, mutex = std::make_shared<std::mutex>()](
                                          const Dataset& data, size_t feed, const Outputs& outputs) {
    const std::scoped_lock lock(*mutex);
    return score(data, feed, outputs);
  };
  return
      [one_at_a_time](const Dataset& data) { return std::make_unique<FunctionJudge>(data, one_at_a_time); };
}

}  // namespace planish
