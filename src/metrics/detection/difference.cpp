#include "metrics/detection/difference.h"

#include <cmath>

namespace planish {
namespace {

constexpr double confident_score = 0.5;
constexpr double kept_iou = 0.8;
// Below this, detections hardly count toward mAP, and come and go with any change.
constexpr double notable_score = 0.1;

double squared(double value) { return value * value; }

// Boxes without an area can be equal too.
double shift(const Box& a, const Box& b) {
  return std::tie(a.left, a.top, a.right, a.bottom) == std::tie(b.left, b.top, b.right, b.bottom)
             ? 0
             : 1 - iou(a, b);
}

// Without NMS in the graph, a row stands for the same anchor or query in both.
bool rows_correspond(const Proposals& a, const Proposals& b) {
  return a.labels.empty() && b.labels.empty() && a.boxes.size() == b.boxes.size();
}

struct Change {
  double score;
  double box;  // One less the IoU.
};

Change change_in(const Seen& other, const Detection& detection, bool by_row) {
  Change least{detection.score, 0};
  const auto consider = [&](double score, const Box& box) {
    const Change change{detection.score - score, shift(detection.box, box)};
    const auto cost = [&](const Change& of) { return squared(of.score) + detection.score * squared(of.box); };
    if (change.box < 0.5 && cost(change) < cost(least)) least = change;
  };
  if (by_row)
    consider(other.proposals.score(detection.row, detection.label), other.proposals.boxes[detection.row]);
  // An anchor never passes its object on, but a query does, and NMS may choose another box.
  if (by_row && std::abs(least.score) < detection.score / 4) return least;
  for (const Detection& rival : other.detections) {
    if (rival.label == detection.label) consider(rival.score, rival.box);
  }
  return least;
}

struct Losses {
  double confident = 0;
  double lost = 0;
  double fading = 0;
};

Losses count_losses(const std::vector<Detection>& wanted, const std::vector<Detection>& found) {
  Losses losses;
  std::vector<bool> taken(found.size());
  for (const Detection& detection : wanted) {
    if (detection.score < confident_score) break;
    // One that was barely confident may slip a little under the threshold.
    const double least_score = std::min(confident_score, 0.75 * detection.score);
    const auto ramp = [](double beyond) { return std::clamp(0.5 + beyond / 0.1, 0.0, 1.0); };
    double best = -INFINITY;
    size_t chosen = 0;
    for (size_t index = 0; index < found.size(); ++index) {
      if (taken[index] || found[index].label != detection.label) continue;
      const double beyond =
          std::min(1 - shift(detection.box, found[index].box) - kept_iou, found[index].score - least_score);
      if (beyond > best) std::tie(best, chosen) = std::pair(beyond, index);
    }
    if (ramp(best) > 0) taken[chosen] = true;
    losses.confident += 1;
    losses.lost += best > 0 ? 0 : 1;
    losses.fading += 1 - ramp(best);
  }
  return losses;
}

void add_errors_by_row(DetectionDifference& difference, const Proposals& reference, const Proposals& build) {
  for (int64_t row = 0; row < std::ssize(reference.boxes); ++row) {
    double best = 0;
    for (int64_t label = 0; label < reference.classes; ++label) {
      best = std::max<double>(best, reference.score(row, label));
      difference.error += squared(reference.score(row, label) - build.score(row, label));
    }
    difference.error += best * squared(shift(reference.boxes[row], build.boxes[row]));
    difference.mass += best;
  }
}

}  // namespace

DetectionDifference compare(const Seen& reference, const Seen& build, std::span<const double> overlaps) {
  const Losses losses = count_losses(reference.detections, build.detections);
  DetectionDifference difference{.confident = losses.confident,
                                 .lost = losses.lost,
                                 .fading = losses.fading,
                                 .invented = count_losses(build.detections, reference.detections).fading};
  const bool by_row = rows_correspond(reference.proposals, build.proposals);
  if (by_row) add_errors_by_row(difference, reference.proposals, build.proposals);
  for (size_t index = 0; index < reference.detections.size(); ++index) {
    const Detection& detection = reference.detections[index];
    if (detection.score < notable_score) break;
    const Change change = change_in(build, detection, by_row);
    if (!by_row) {
      difference.error += squared(change.score) + detection.score * squared(change.box);
      difference.mass += detection.score;
    }
    if (overlaps.empty() || overlaps[index] == 0) continue;
    // An object counts at each threshold from 0.5 to 1 that its IoU passes, and independent errors add in
    // squares.
    const double miss = 1 - overlaps[index];
    const double worth = 1 - 2 * miss;
    const double misplaced = 2 * (std::hypot(miss, change.box) - miss);
    difference.expected_misses +=
        std::min(misplaced + worth * squared(change.score) / detection.score, worth);
  }
  if (by_row) return difference;
  for (const Detection& detection : build.detections) {
    if (detection.score < notable_score) break;
    difference.error += squared(change_in(reference, detection, false).score);
  }
  return difference;
}

}  // namespace planish
