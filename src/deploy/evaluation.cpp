#include "deploy/evaluation.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "deploy/summaries.h"

namespace planish {
namespace {

using Scores = std::vector<double>;

// Each sample's scores for the classes; empty if the model is not a classifier.
std::vector<Scores> class_scores(const std::vector<Tensor>& outputs, const Signature& signature,
                                 size_t samples) {
  const auto named = std::ranges::find(signature.outputs, "logits", &Port::name);
  const Tensor& output = outputs[named == signature.outputs.end() ? 0 : named - signature.outputs.begin()];
  if (!is_float(output.dtype()) || output.rank() < 2 || output.shape()[0] < static_cast<int64_t>(samples))
    return {};
  const int64_t classes = output.size() / output.shape()[0];
  if (classes < 2 || std::ranges::count(output.shape().begin() + 1, output.shape().end(), classes) != 1)
    return {};
  std::vector<Scores> scores;
  scores.reserve(samples);
  for (size_t sample = 0; sample < samples; ++sample) scores.push_back(output.rows(sample, 1).to_doubles());
  return scores;
}

// Ties go to the first class, as in argmax, and NaN loses.
size_t rank_of(const Scores& scores, size_t label) {
  size_t rank = 0;
  for (size_t other = 0; other < scores.size(); ++other) {
    rank += other != label &&
            (other < label ? !(scores[other] < scores[label]) : !(scores[other] <= scores[label]));
  }
  return rank;
}

bool are_probabilities(const Scores& scores) {
  return std::ranges::min(scores) >= 0 && std::abs(std::reduce(scores.begin(), scores.end()) - 1) < 1e-2;
}

Scores log_softmax(Scores scores, bool from_probabilities) {
  for (double& score : scores) score = from_probabilities ? std::log(std::max(score, 1e-12)) : score;
  const double top = std::ranges::max(scores);
  double sum = 0;
  for (const double score : scores) sum += std::exp(score - top);
  for (double& score : scores) score -= top + std::log(sum);
  return scores;
}

double kl_divergence(const Scores& reference, const Scores& found) {
  const bool probabilities = are_probabilities(reference);
  const Scores p = log_softmax(reference, probabilities);
  const Scores q = log_softmax(found, probabilities);
  double sum = 0;
  for (size_t index = 0; index < p.size(); ++index)
    sum += std::exp(p[index]) > 0 ? std::exp(p[index]) * (p[index] - q[index]) : 0;
  return sum;
}

// What one feed adds to the totals.
struct Counts {
  double labelled = 0;
  double top1 = 0;
  double top5 = 0;
  double reference_top1 = 0;
  double reference_top5 = 0;
  /// Samples that one model gets right and the other wrong.
  double discordant = 0;
  double compared = 0;
  double agreed = 0;
  double divergence = 0;
  std::vector<double> signal;
  std::vector<double> noise;
};

void count_classes(Counts& counts, const std::vector<Scores>& found, const std::vector<Scores>& reference,
                   const std::vector<int64_t>& labels, const std::string& sample_name) {
  if (!labels.empty() && found.empty()) {
    fail("'{}' has a label, but the model's first output is not one score for each class", sample_name);
  }
  for (size_t sample = 0; sample < found.size(); ++sample) {
    const bool compared = !reference.empty() && reference[sample].size() == found[sample].size();
    if (compared) {
      counts.compared += 1;
      counts.agreed += rank_of(found[sample],
                               std::ranges::max_element(reference[sample]) - reference[sample].begin()) == 0;
      counts.divergence += kl_divergence(reference[sample], found[sample]);
    }
    if (labels.empty()) continue;
    const auto label = static_cast<size_t>(labels[sample]);
    if (label >= found[sample].size()) {
      fail("'{}' has the label {}, and the model has {} classes", sample_name, labels[sample],
           found[sample].size());
    }
    const size_t rank = rank_of(found[sample], label);
    counts.labelled += 1;
    counts.top1 += rank < 1;
    counts.top5 += rank < 5;
    if (!compared) continue;
    const size_t reference_rank = rank_of(reference[sample], label);
    counts.reference_top1 += reference_rank < 1;
    counts.reference_top5 += reference_rank < 5;
    counts.discordant += (rank < 1) != (reference_rank < 1);
  }
}

void count_noise(Counts& counts, const std::vector<Tensor>& found, const std::vector<Tensor>& reference) {
  for (size_t output = 0; output < found.size(); ++output) {
    double& signal = counts.signal.emplace_back();
    double& noise = counts.noise.emplace_back();
    if (!is_numeric(reference[output].dtype())) continue;
    const auto wanted = reference[output].to_doubles();
    // An output whose shape depends on the data, such as a list of boxes, counts as all noise when that
    // changes.
    const auto got = found[output].shape() == reference[output].shape() ? found[output].to_doubles()
                                                                        : Scores(wanted.size());
    for (size_t index = 0; index < wanted.size(); ++index) {
      if (!std::isfinite(wanted[index])) continue;
      signal += wanted[index] * wanted[index];
      noise += (wanted[index] - got[index]) * (wanted[index] - got[index]);
    }
  }
}

// Bonett and Price's adjusted Wald interval for the difference of paired proportions.
Interval paired_drop(double only_reference_right, double only_model_right, double samples) {
  const double lost = (only_reference_right + 1) / (samples + 2);
  const double won = (only_model_right + 1) / (samples + 2);
  const double margin = 1.96 * std::sqrt((lost + won - (lost - won) * (lost - won)) / (samples + 2));
  return {100 * (only_reference_right - only_model_right) / samples, 100 * (lost - won - margin),
          100 * (lost - won + margin)};
}

Evaluation summarize(const std::vector<Counts>& feeds, const Signature& signature) {
  const auto total = [&](const auto& part) {
    double sum = 0;
    for (const Counts& counts : feeds) sum += std::invoke(part, counts);
    return sum;
  };
  Evaluation result;
  const double labelled = total(&Counts::labelled);
  const double compared = total(&Counts::compared);
  if (labelled > 0)
    result.accuracy = {100 * total(&Counts::top1) / labelled, 100 * total(&Counts::top5) / labelled};
  if (compared > 0) {
    result.agreement = 100 * total(&Counts::agreed) / compared;
    result.divergence = total(&Counts::divergence) / compared;
  }
  if (labelled > 0 && compared > 0) {
    result.reference_accuracy = {100 * total(&Counts::reference_top1) / labelled,
                                 100 * total(&Counts::reference_top5) / labelled};
    const double lost =
        (total(&Counts::discordant) + total(&Counts::reference_top1) - total(&Counts::top1)) / 2;
    result.drop = paired_drop(lost, total(&Counts::discordant) - lost, labelled);
  }
  for (size_t output = 0; output < feeds[0].signal.size(); ++output) {
    // Identical outputs read as this, since JSON has no infinity.
    constexpr double most_db = 150;
    const double noise = total([&](const Counts& counts) { return counts.noise[output]; });
    const double db =
        noise == 0
            ? most_db
            : 10 * std::log10(total([&](const Counts& counts) { return counts.signal[output]; }) / noise);
    result.outputs.push_back(
        {signature.outputs[output].name, std::isnan(db) ? -most_db : std::clamp(db, -most_db, most_db)});
  }
  return result;
}

}  // namespace

std::vector<Tensor> run_sample(Session& session, const Dataset& data, size_t index, const Feed& feed) {
  try {
    return session.run(feed);
  } catch (const Error& error) {
    fail("sample '{}': {}", data.describe(index), error.what());
  }
}

Evaluation evaluate(Session& model, Session* reference, const Dataset& data, Progress& progress) {
  const Signature& signature = model.signature();
  if (reference && reference->signature().outputs.size() != signature.outputs.size()) {
    fail("the model has {} outputs, and its reference {}", signature.outputs.size(),
         reference->signature().outputs.size());
  }
  std::vector<Counts> feeds(data.size());
  progress.begin("Evaluating", data.size());
  parallel_for(data.size(), [&](size_t index, size_t /*worker*/) {
    const Feed feed = data.feed(index);
    const size_t samples = data.sample_count(index);
    const auto found = run_sample(model, data, index, feed);
    std::vector<Scores> reference_scores;
    if (reference) {
      const auto wanted = run_sample(*reference, data, index, feed);
      count_noise(feeds[index], found, wanted);
      reference_scores = class_scores(wanted, signature, samples);
    }
    count_classes(feeds[index], class_scores(found, signature, samples), reference_scores, data.labels(index),
                  data.describe(index));
    progress.advance();
  });
  Evaluation result = summarize(feeds, signature);
  result.samples = count_samples(data);
  return result;
}

Json to_json(const Evaluation& evaluation) {
  Json json{{"samples", evaluation.samples}};
  if (evaluation.accuracy)
    json.update({{"top1", evaluation.accuracy->top1}, {"top5", evaluation.accuracy->top5}});
  if (const auto& reference = evaluation.reference_accuracy)
    json["reference"] = {{"top1", reference->top1}, {"top5", reference->top5}};
  if (const auto& drop = evaluation.drop)
    json["drop"] = {{"points", drop->value}, {"low", drop->low}, {"high", drop->high}};
  if (evaluation.agreement)
    json.update({{"agreement", *evaluation.agreement}, {"kl_divergence", *evaluation.divergence}});
  for (const OutputAgreement& output : evaluation.outputs)
    json["outputs"].push_back({{"name", output.name}, {"snr_db", output.snr_db}});
  return json;
}

}  // namespace planish
