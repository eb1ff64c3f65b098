#include "metrics/metric.h"

#include <atomic>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "metrics/distance.h"
#include "metrics/intervals.h"
#include "metrics/judges.h"

namespace planish {
namespace {

class JudgedTally : public Tally {
 public:
  JudgedTally(std::string name, const std::vector<Port>& outputs, const Dataset& data,
              std::unique_ptr<Judge> judge)
      : name_(std::move(name)),
        outputs_(outputs.size()),
        data_(data),
        distance_(outputs),
        judge_(std::move(judge)) {}

  void add(size_t feed, const Outputs& found, const Outputs* reference) override {
    if (found.size() != outputs_ || (reference && reference->size() != outputs_))
      fail("the model has {} outputs, and its reference {}", found.size(),
           reference ? reference->size() : outputs_);
    if (!reference && !judge_) fail("the metric '{}' needs a float model as --reference", name_);
    if (reference) distance_.add(feed, found, *reference);
    if (judge_) judge_->add(feed, found, reference);
    samples_ += data_.sample_count(feed);
  }

  Assessment assess() const override {
    Assessment assessment{.metric = name_, .samples = samples_};
    if (assessment.samples == 0) return assessment;
    distance_.assess(assessment);
    if (judge_) judge_->assess(assessment);
    if (const auto& drop = assessment.drop)
      assessment.estimated_drop = larger(assessment.estimated_drop, {drop->low, drop->low, drop->low});
    if (distance_.broken()) {
      assessment.loss = broken_loss;
      assessment.estimated_drop = larger(assessment.estimated_drop, {100, 100, 100});
    }
    return assessment;
  }

 private:
  std::string name_;
  size_t outputs_;
  const Dataset& data_;
  Distance distance_;
  std::unique_ptr<Judge> judge_;
  std::atomic<size_t> samples_ = 0;
};

// Empty where neither says which.
std::string implied_metric(LabelKind labels, const std::string& layout) {
  if (labels == LabelKind::classes) return "top1";
  if (labels != LabelKind::none) return labels == LabelKind::boxes ? "map" : "miou";
  if (layout.empty()) return "";
  return layout == "nchw" || layout == "nhwc" ? "miou" : "map";
}

// Without a judge for `distance`.
std::pair<std::string, MakeJudge> choose_judge(const MetricOptions& options, const Signature& model,
                                               const Dataset& data, const Outputs& sample) {
  const std::string& name = options.name;
  if (options.score) return {name.empty() ? "custom" : name, judge_by_function(options.score)};
  if (name == "distance") return {name, nullptr};
  const LabelKind labels = data.label_kind();
  const std::string wanted = name.empty() ? implied_metric(labels, options.layout) : name;
  if (!wanted.empty() && wanted != "top1" && wanted != "map" && wanted != "miou")
    fail<UsageError>("metric '{}' is not one of: top1, map, miou, distance", name);
  if (labels != LabelKind::none && wanted != implied_metric(labels, "")) {
    fail("the labels of '{}' are for the metric {}, not {}", data.describe(0), implied_metric(labels, ""),
         wanted);
  }
  if (wanted.empty() || wanted == "map") {
    if (MakeJudge judge = judge_detections(options.layout, !wanted.empty(), model, data, sample))
      return {"map", judge};
  }
  if (wanted.empty() || wanted == "miou") {
    if (MakeJudge judge = judge_masks(options.layout, !wanted.empty(), model, data, sample))
      return {"miou", judge};
  }
  const std::optional<size_t> scores = find_class_scores(model, data, sample);
  if (wanted == "top1") {
    if (!scores) fail("top-1 needs one score for each class, and the model's first float output is not that");
    return {"top1", judge_classes(*scores)};
  }
  // Other outputs would go unjudged.
  if (scores && sample.size() == 1 && data.listed_classes() > 0) return {"top1", judge_classes(*scores)};
  return {"distance", nullptr};
}

Json to_json(const Interval& interval) {
  return {{"points", interval.value}, {"low", interval.low}, {"high", interval.high}};
}

}  // namespace

std::optional<size_t> image_channel_axis(const Signature& model) {
  for (const Port& input : model.inputs) {
    if (!input.type.dims || input.type.dims->size() != 4) continue;
    for (const size_t axis : {1, 3}) {
      if (const int64_t size = (*input.type.dims)[axis].size; size == 1 || size == 3) return axis;
    }
  }
  return std::nullopt;
}

Metric choose_metric(const MetricOptions& options, const Signature& model, const Dataset& data,
                     const Outputs& sample) {
  if (sample.size() != model.outputs.size())
    fail("the model has {} outputs, and its reference {}", model.outputs.size(), sample.size());
  return [chosen = choose_judge(options, model, data, sample),
          outputs = model.outputs](const Dataset& samples) {
    const auto& [name, make_judge] = chosen;
    return std::make_unique<JudgedTally>(name, outputs, samples, make_judge ? make_judge(samples) : nullptr);
  };
}

Json to_json(const Assessment& assessment) {
  Json json{{"metric", assessment.metric}, {"samples", assessment.samples}};
  const bool own_key =
      assessment.metric == "top1" || assessment.metric == "map" || assessment.metric == "miou";
  const auto put_score = [&](Json& into, double score) {
    into["score"] = score;
    if (own_key) into[assessment.metric] = score;
  };
  if (assessment.score) put_score(json, *assessment.score);
  if (assessment.reference_score) put_score(json["reference"], *assessment.reference_score);
  constexpr std::string_view of_reference = "reference_";
  for (const auto& [name, figure] : assessment.figures) {
    (name.starts_with(of_reference) ? json["reference"][name.substr(of_reference.size())] : json[name]) =
        figure;
  }
  if (assessment.drop) json["drop"] = to_json(*assessment.drop);
  if (!assessment.outputs.empty()) {
    json["estimated_drop"] = to_json(assessment.estimated_drop);
    json["loss"] = assessment.loss;
  }
  for (const auto& [name, snr_db, worst_channel_snr_db] : assessment.outputs) {
    json["outputs"].push_back(
        {{"name", name}, {"snr_db", snr_db}, {"worst_channel_snr_db", worst_channel_snr_db}});
  }
  if (!assessment.implausible.empty()) json["implausible"] = assessment.implausible;
  return json;
}

}  // namespace planish
