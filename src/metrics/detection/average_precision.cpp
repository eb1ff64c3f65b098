#include "metrics/detection/average_precision.h"

namespace planish {
namespace {

constexpr size_t most_in_class = 100;
constexpr int recall_steps = 100;

// As numpy.linspace computes them, since an IoU or a recall may equal one exactly.
double iou_threshold(size_t index) {
  return index + 1 == AveragePrecision::thresholds ? 0.95
                                                   : static_cast<double>(index) * ((0.95 - 0.5) / 9) + 0.5;
}

struct Point {
  double recall;
  double precision;
};

double area_under(const std::vector<Point>& curve) {
  double sum = 0;
  double best = 0;
  auto next = curve.rbegin();
  for (int step = recall_steps; step >= 0; --step) {
    for (; next != curve.rend() && next->recall >= step * 0.01; ++next)
      best = std::max(best, next->precision);
    sum += best;
  }
  return sum / (recall_steps + 1);
}

struct Overlap {
  size_t object;
  double iou;
};

}  // namespace

Matches match(const std::vector<Detection>& detections, const std::vector<Object>& objects) {
  Matches matches;
  for (const Object& object : objects) matches.objects[object.label] += object.crowd ? 0 : 1;
  std::map<int64_t, size_t> seen;
  std::vector<uint16_t> taken(objects.size());
  std::vector<Overlap> near;
  for (const Detection& detection : detections) {
    double& overlap = matches.overlaps.emplace_back();
    if (++seen[detection.label] > most_in_class) continue;
    double in_crowd = 0;
    near.clear();
    for (size_t index = 0; index < objects.size(); ++index) {
      const auto& [box, label, crowd] = objects[index];
      if (label != detection.label || intersection(detection.box, box) == 0) continue;
      if (crowd) in_crowd = std::max(in_crowd, intersection(detection.box, box) / detection.box.area());
      if (!crowd) near.push_back({index, iou(detection.box, box)});
    }
    Matches::Outcome& outcome = matches.outcomes.emplace_back(detection.score, detection.label);
    for (size_t level = 0; level < AveragePrecision::thresholds; ++level) {
      const auto bit = static_cast<uint16_t>(1 << level);
      const Overlap* best = nullptr;
      for (const Overlap& candidate : near) {
        if ((taken[candidate.object] & bit) == 0 &&
            candidate.iou >= (best ? best->iou : iou_threshold(level)))
          best = &candidate;
      }
      if (best) {
        taken[best->object] |= bit;
        outcome.hits |= bit;
        if (level == 0) overlap = best->iou;
      } else if (in_crowd >= iou_threshold(level)) {
        outcome.ignored |= bit;
      }
    }
  }
  return matches;
}

AveragePrecision::AveragePrecision(const std::vector<const Matches*>& images) {
  for (uint32_t image = 0; image < images.size(); ++image) {
    for (const auto& [label, count] : images[image]->objects)
      classes_[label].objects.emplace_back(image, count);
    for (const auto& [score, label, hits, ignored] : images[image]->outcomes)
      classes_[label].entries.push_back({score, image, hits, ignored});
  }
  for (auto& [label, of_class] : classes_)
    std::ranges::stable_sort(of_class.entries, std::greater(), &Entry::score);
}

double AveragePrecision::mean(std::span<const double> weights, size_t over) const {
  double sum = 0;
  double count = 0;
  std::vector<Point> curve;
  for (const auto& [label, of_class] : classes_) {
    double objects = 0;
    for (const auto& [image, in_image] : of_class.objects) objects += weights[image] * in_image;
    for (size_t level = 0; level < over && objects > 0; ++level) {
      curve.clear();
      double hits = 0;
      double tries = 0;
      for (const Entry& entry : of_class.entries) {
        const double weight = weights[entry.image];
        tries += (entry.ignored >> level & 1) != 0 ? 0 : weight;
        if ((entry.hits >> level & 1) == 0 || weight == 0) continue;
        hits += weight;
        curve.push_back({hits / objects, hits / tries});
      }
      sum += area_under(curve);
      count += 1;
    }
  }
  return count > 0 ? 100 * sum / count : 0;
}

}  // namespace planish
