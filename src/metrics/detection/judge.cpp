#include "base/error.h"
#include "metrics/detection/average_precision.h"
#include "metrics/detection/difference.h"
#include "metrics/intervals.h"
#include "metrics/judges.h"

namespace planish {
namespace {

// Of the confident detections, the percentage that costs a point where there are no labels.
constexpr double fading_a_point = 4;
constexpr double lost_a_point = 5;

// The part of a box, in the image's pixels, that the model was shown.
Box visible_part(const Box& box, const Frame& frame) {
  const auto clip = [](const Frame::Axis& axis, double at) {
    const double shown = std::clamp(at, axis.to_image(0), axis.to_image(static_cast<double>(axis.input)));
    return std::clamp(shown, 0.0, static_cast<double>(axis.image));
  };
  return {clip(frame.x, box.left), clip(frame.y, box.top), clip(frame.x, box.right),
          clip(frame.y, box.bottom)};
}

std::vector<Detection> in_image(std::vector<Detection> detections, const Frame& frame, bool normalized) {
  const auto place = [&](const Frame::Axis& axis, double at) {
    return axis.to_image(normalized ? at * static_cast<double>(axis.input) : at);
  };
  for (Detection& detection : detections) {
    const auto [left, top, right, bottom] = detection.box;
    detection.box = visible_part(
        {place(frame.x, left), place(frame.y, top), place(frame.x, right), place(frame.y, bottom)}, frame);
  }
  return detections;
}

// The category id of each of the model's classes; nothing if each class is its own id.
std::optional<std::vector<int64_t>> ranked_ids(std::vector<int64_t> ids, int64_t classes) {
  if (ids.empty() || (ids.front() >= 0 && ids.back() < classes)) return std::nullopt;
  // Roboflow lists the name of the data set as category 0.
  if (ids.front() == 0 && std::ssize(ids) == classes + 1) ids.erase(ids.begin());
  if (std::ssize(ids) == classes) return ids;
  if (classes == 0 && ids.front() == 0 && ids.back() + 1 == std::ssize(ids)) return std::nullopt;
  fail(
      "cannot tell which of the model's classes the {} categories, with ids from {} to {}, are: pass "
      "--classes FILE "
      "with the model's classes in order, one a line",
      ids.size(), ids.front(), ids.back());
}

class DetectionJudge : public Judge {
 public:
  DetectionJudge(const Dataset& data, const DetectorLayout& layout)
      : data_(data), layout_(layout), ranked_ids_(ranked_ids(data.category_ids(), layout.classes)) {}

  void add(size_t feed, const Outputs& found, const Outputs* reference) override {
    const std::vector<Annotation> annotations = data_.annotations(feed);
    std::vector<Sample> samples(data_.sample_count(feed));
    for (int64_t image = 0; image < std::ssize(samples); ++image) {
      Sample& sample = samples[image];
      const Seen built = see(found, image);
      const Seen wanted = reference ? see(*reference, image) : Seen{};
      if (!annotations.empty()) {
        const Frame& frame = annotations[image].frame;
        const std::vector<Object> objects = visible_objects(annotations[image], feed);
        sample.found = match(in_image(built.detections, frame, layout_.normalized), objects);
        sample.reference = match(in_image(wanted.detections, frame, layout_.normalized), objects);
        sample.objects = static_cast<double>(std::ranges::count(objects, false, &Object::crowd));
      }
      if (reference) sample.difference = compare(wanted, built, sample.reference.overlaps);
      sample.compared = reference != nullptr;
    }
    samples_.put(feed, std::move(samples));
  }

  void assess(Assessment& assessment) const override {
    const std::vector<Sample> samples = samples_.all();
    const std::vector<double> once(samples.size(), 1);
    const auto total = [&](double DetectionDifference::* part, std::span<const double> weights) {
      double sum = 0;
      for (size_t index = 0; index < samples.size(); ++index)
        sum += weights[index] * samples[index].difference.*part;
      return sum;
    };
    const auto of_confident = [&](double DetectionDifference::* part, std::span<const double> weights) {
      return 100 * total(part, weights) / std::max(total(&DetectionDifference::confident, weights), 1.0);
    };
    // A model that detects nothing can be judged only by distance, which the assessment holds already.
    if (const double confident = total(&DetectionDifference::confident, once); confident > 0) {
      assessment.loss = total(&DetectionDifference::error, once) / total(&DetectionDifference::mass, once);
      assessment.figures["confident_detections"] = confident;
      assessment.figures["kept_detections"] = 100 - of_confident(&DetectionDifference::lost, once);
      assessment.estimated_drop =
          within_points(bootstrap(samples.size(), [&](std::span<const double> weights) {
            return std::max({of_confident(&DetectionDifference::lost, weights) / lost_a_point,
                             of_confident(&DetectionDifference::fading, weights) / fading_a_point,
                             of_confident(&DetectionDifference::invented, weights) / lost_a_point});
          }));
    }
    if (std::ranges::any_of(samples, [](const Sample& sample) { return sample.objects > 0; }))
      assess_by_labels(assessment, samples);
  }

 private:
  struct Sample {
    Matches found;
    Matches reference;
    double objects = 0;
    DetectionDifference difference;
    bool compared = false;
  };

  Seen see(const Outputs& outputs, int64_t image) const {
    Seen seen{decode(layout_, outputs, image)};
    seen.detections = detect(layout_, seen.proposals);
    return seen;
  }

  std::vector<Object> visible_objects(const Annotation& annotation, size_t feed) const {
    std::vector<Object> objects;
    for (Object object : annotation.objects) {
      const int64_t given = object.label;
      if (ranked_ids_) object.label = std::ranges::find(*ranked_ids_, given) - ranked_ids_->begin();
      if (layout_.classes > 0 && object.label >= layout_.classes)
        fail("'{}' has an object of class {}, and the model has {} classes", data_.describe(feed), given,
             layout_.classes);
      const bool empty = object.box.area() == 0;
      object.box = visible_part(object.box, annotation.frame);
      if (empty || object.box.area() > 0) objects.push_back(object);
    }
    return objects;
  }

  static AveragePrecision precision_of(const std::vector<Sample>& samples, Matches Sample::* part) {
    std::vector<const Matches*> images;
    images.reserve(samples.size());
    for (const Sample& sample : samples) images.push_back(&(sample.*part));
    return AveragePrecision(images);
  }

  static void assess_by_labels(Assessment& assessment, const std::vector<Sample>& samples) {
    const std::vector<double> once(samples.size(), 1);
    const AveragePrecision found = precision_of(samples, &Sample::found);
    assessment.score = found.mean(once);
    assessment.figures["map50"] = found.mean(once, 1);
    if (!samples.front().compared) return;
    const AveragePrecision reference = precision_of(samples, &Sample::reference);
    assessment.reference_score = reference.mean(once);
    assessment.figures["reference_map50"] = reference.mean(once, 1);
    assessment.drop = bootstrap(samples.size(), [&](std::span<const double> weights) {
      return reference.mean(weights) - found.mean(weights);
    });
    const Interval expected = bootstrap(samples.size(), [&](std::span<const double> weights) {
      double misses = 0;
      double objects = 0;
      for (size_t index = 0; index < samples.size(); ++index) {
        misses += weights[index] * samples[index].difference.expected_misses;
        objects += weights[index] * samples[index].objects;
      }
      return 100 * misses / std::max(objects, 1.0);
    });
    assessment.estimated_drop = within_points(larger(expected, discounted(*assessment.drop)));

    constexpr double hopeless_map = 3;
    constexpr double enough_objects = 20;
    double objects = 0;
    for (const Sample& sample : samples) objects += sample.objects;
    if (objects < enough_objects || *assessment.reference_score >= hopeless_map) return;
    assessment.implausible = fmt::format(
        "the float model's mAP50-95 is only {:.1f} on {} images, so the labels, the preprocessing or the "
        "reading of "
        "its outputs are wrong: check --classes, --fit, --bgr, --pixel-range and --layout",
        *assessment.reference_score, samples.size());
  }

  const Dataset& data_;
  DetectorLayout layout_;
  std::optional<std::vector<int64_t>> ranked_ids_;
  Records<Sample> samples_;
};

}  // namespace

MakeJudge judge_detections(const std::string& layout, bool required, const Signature& model,
                           const Dataset& data, const Outputs& sample) {
  if (!required && !image_channel_axis(model)) return nullptr;
  DetectorLayout found;
  try {
    found = find_layout(layout, model, sample, data.listed_classes(), data.has_labels());
  } catch (const Error&) {
    if (required) throw;
    return nullptr;
  }
  // Masks or keypoints beside the boxes would go unjudged.
  if (!required && !covers(found, sample.size())) return nullptr;
  return [found](const Dataset& samples) { return std::make_unique<DetectionJudge>(samples, found); };
}

}  // namespace planish
