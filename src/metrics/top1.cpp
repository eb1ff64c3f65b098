#include <cmath>
#include <numeric>

#include "base/error.h"
#include "metrics/intervals.h"
#include "metrics/judges.h"

namespace planish {
namespace {

using Scores = std::vector<double>;

constexpr size_t most_rivals = 10;

// Ties go to the first class, as in argmax. A row with NaN has every class last.
size_t rank_of(const Scores& scores, size_t label) {
  size_t rank = 0;
  for (size_t other = 0; other < scores.size(); ++other) {
    if (std::isnan(scores[other])) return SIZE_MAX;
    rank += scores[other] > scores[label] || (other < label && scores[other] == scores[label]);
  }
  return rank;
}

bool are_probabilities(const Scores& scores) {
  return std::ranges::min(scores) >= 0 && std::abs(std::reduce(scores.begin(), scores.end()) - 1) < 1e-2;
}

bool is_broken(const Scores& scores) {
  return std::ranges::any_of(scores, [](double score) { return !(score < INFINITY); }) ||
         std::ranges::max(scores) == -INFINITY;
}

// Classes that are masked out, or whose probability is 0, get a finite value.
Scores log_softmax(Scores scores, bool from_probabilities) {
  constexpr double least = -1e4;
  for (double& score : scores) score = from_probabilities ? std::log(std::max(score, 1e-30)) : score;
  const double top = std::ranges::max(scores);
  double sum = 0;
  for (const double score : scores) sum += std::exp(score - top);
  const double log_sum = std::log(sum);
  for (double& score : scores) score = std::max(score - top - log_sum, least);
  return scores;
}

// How a build's scores for one sample differ from the reference's. Margins are in logits.
struct Difference {
  std::vector<double> margins;  // The reference's, from its top class to each of the next.
  double error = 0;             // The mean square of the build's errors in those.
  double conceded = 0;          // The reference's margin over the build's top class.
  double divergence = 0;
  double confidence = 0;  // The reference's top probability.
  bool agreed = false;
  bool broken = false;
};

Difference compare(const Scores& reference, const Scores& found) {
  // Where the reference gives no answer, there is none to lose.
  if (is_broken(reference)) return {.margins = {0}, .agreed = true};
  const bool probabilities = are_probabilities(reference);
  const Scores p = log_softmax(reference, probabilities);
  std::vector<size_t> order(p.size());
  std::iota(order.begin(), order.end(), 0);
  const size_t rivals = std::min(most_rivals, p.size() - 1);
  std::ranges::partial_sort(order, order.begin() + static_cast<int64_t>(rivals) + 1, {},
                            [&](size_t index) { return std::pair(-p[index], index); });
  const size_t top = order.front();
  Difference difference{.confidence = std::exp(p[top]), .broken = is_broken(found)};
  const Scores q = difference.broken ? Scores(p.size(), std::log(1e-30)) : log_softmax(found, probabilities);
  // A probability that was rounded to 0 says no more than that its class is far behind.
  const double reach = probabilities ? std::log(256.0) : INFINITY;
  for (const size_t rival : std::span(order).subspan(1, rivals)) {
    const double margin = p[top] - p[rival];
    const double built = q[top] - q[rival];
    const double error = found[rival] <= 0 || found[top] <= 0
                             ? std::clamp(built, -reach, reach) - std::min(margin, reach)
                             : built - margin;
    difference.margins.push_back(margin);
    difference.error += error * error / static_cast<double>(rivals);
  }
  const size_t chosen = std::ranges::max_element(q) - q.begin();
  difference.agreed = !difference.broken && chosen == top;
  difference.conceded = p[top] - p[chosen];
  for (size_t index = 0; index < p.size(); ++index)
    difference.divergence += std::exp(p[index]) * (p[index] - q[index]);
  return difference;
}

// docs/metrics.md derives this.
Interval estimate_drop(const std::vector<Difference>& samples) {
  constexpr double temperatures_in_mean_margin = 4;
  constexpr double least_closeness = 0.02;
  std::vector<double> leads;
  leads.reserve(samples.size());
  for (const Difference& sample : samples) leads.push_back(sample.margins.front());
  const double temperature = std::max(mean_interval(leads).value / temperatures_in_mean_margin, 1e-12);
  std::vector<double> smooth;
  std::vector<double> direct;
  for (const Difference& sample : samples) {
    double sum = 1;
    for (const double margin : sample.margins) sum += std::exp(-margin / temperature);
    const double odds = std::exp(-sample.margins.front() / temperature);
    const double closeness = odds / (1 + odds) / sum + least_closeness;
    smooth.push_back(std::min(25 * closeness * sample.error / (temperature * temperature), 100.0));
    direct.push_back(sample.broken ? 100 : 100 * (1 - std::exp(-sample.conceded / temperature)) / sum);
  }
  return within_points(larger(mean_interval(smooth), discounted(mean_interval(direct))));
}

std::string doubt_labels(double right, double samples, double classes, double confidence) {
  const auto skill = [&](double accuracy) { return (accuracy - 1 / classes) / (1 - 1 / classes); };
  const double at_best = skill(proportion_interval(right, samples).high);
  if (at_best >= std::max(0.15, 0.4 * skill(confidence))) return {};
  return fmt::format(
      "the float model gets only {:.1f}% of {} samples right, where guessing gets {:.1f}%, so the labels or "
      "the "
      "preprocessing are wrong: check the order of the classes (--classes) and how images are prepared",
      100 * right / samples, samples, 100 / classes);
}

class ClassJudge : public Judge {
 public:
  ClassJudge(const Dataset& data, size_t output) : data_(data), output_(output) {}

  void add(size_t feed, const Outputs& found, const Outputs* reference) override {
    const Tensor& output = found[output_];
    const Shape& wanted_shape = (reference ? *reference : found)[output_].shape();
    std::vector<Sample> samples(data_.sample_count(feed));
    if (output.rank() < 2 || output.shape()[0] < std::ssize(samples) || output.shape() != wanted_shape) {
      fail("the class scores for '{}' have shape {}, not one row like the reference's for each sample",
           data_.describe(feed), to_string(output.shape()));
    }
    const std::vector<int64_t> labels = data_.labels(feed);
    for (int64_t row = 0; row < std::ssize(samples); ++row) {
      const Scores scores = output.rows(row, 1).to_doubles();
      const Scores wanted = reference ? (*reference)[output_].rows(row, 1).to_doubles() : scores;
      samples[row].classes = scores.size();
      if (reference) samples[row].difference = compare(wanted, scores);
      if (labels.empty()) continue;
      if (labels[row] >= std::ssize(scores)) {
        fail("'{}' has the label {}, and the model has {} classes", data_.describe(feed), labels[row],
             scores.size());
      }
      samples[row].rank = rank_of(scores, labels[row]);
      samples[row].reference_rank = rank_of(wanted, labels[row]);
    }
    samples_.put(feed, std::move(samples));
  }

  void assess(Assessment& assessment) const override {
    const std::vector<Sample> samples = samples_.all();
    const auto count = static_cast<double>(samples.size());
    const auto total = [&](const auto& part) {
      double sum = 0;
      for (const Sample& sample : samples) sum += part(sample);
      return sum;
    };
    const auto percent = [&](const auto& part) { return 100 * total(part) / count; };
    const bool compared = samples.front().difference.has_value();
    double confidence = 0;
    if (compared) {
      std::vector<Difference> differences;
      differences.reserve(samples.size());
      for (const Sample& sample : samples) differences.push_back(*sample.difference);
      assessment.loss = total([](const Sample& s) { return s.difference->error; }) / count;
      assessment.estimated_drop = estimate_drop(differences);
      assessment.figures["agreement"] = percent([](const Sample& s) { return s.difference->agreed; });
      assessment.figures["kl_divergence"] =
          total([](const Sample& s) { return s.difference->divergence; }) / count;
      confidence = total([](const Sample& s) { return s.difference->confidence; }) / count;
    }
    if (!data_.has_labels()) return;
    assessment.score = percent([](const Sample& s) { return s.rank < 1; });
    assessment.figures["top5"] = percent([](const Sample& s) { return s.rank < 5; });
    if (!compared) return;
    const double right = total([](const Sample& s) { return s.reference_rank < 1; });
    assessment.reference_score = 100 * right / count;
    assessment.figures["reference_top5"] = percent([](const Sample& s) { return s.reference_rank < 5; });
    assessment.drop =
        paired_drop(total([](const Sample& s) { return s.reference_rank < 1 && s.rank >= 1; }),
                    total([](const Sample& s) { return s.reference_rank >= 1 && s.rank < 1; }), count);
    assessment.implausible =
        doubt_labels(right, count, static_cast<double>(samples.front().classes), confidence);
  }

 private:
  struct Sample {
    size_t classes = 0;
    size_t rank = 0;  // Of the label.
    size_t reference_rank = 0;
    std::optional<Difference> difference;
  };

  const Dataset& data_;
  size_t output_;
  Records<Sample> samples_;
};

}  // namespace

std::optional<size_t> find_class_scores(const Signature& model, const Dataset& data, const Outputs& sample) {
  size_t index = std::ranges::find(model.outputs, "logits", &Port::name) - model.outputs.begin();
  if (index == sample.size()) index = std::ranges::find_if(sample, is_float, &Tensor::dtype) - sample.begin();
  if (index == sample.size()) return std::nullopt;
  const Tensor& output = sample[index];
  if (!is_numeric(output.dtype()) || output.rank() < 2 || output.shape()[0] < data.sample_count(0))
    return std::nullopt;
  const int64_t classes = output.size() / output.shape()[0];
  if (classes < 2 || std::ranges::count(output.shape().begin() + 1, output.shape().end(), classes) != 1)
    return std::nullopt;
  return index;
}

MakeJudge judge_classes(size_t output) {
  return [output](const Dataset& data) { return std::make_unique<ClassJudge>(data, output); };
}

}  // namespace planish
