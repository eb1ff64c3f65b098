#pragma once

#include "metrics/detection/decode.h"

namespace planish {

/// How one image's detections fare against its objects, by COCO's rules.
struct Matches {
  struct Outcome {
    double score = 0;
    int64_t label = 0;
    uint16_t hits = 0;  ///< A bit for each IoU threshold.
    uint16_t ignored = 0;
  };

  std::vector<Outcome> outcomes;
  std::map<int64_t, double> objects;  ///< How many, by class.
  /// For each detection, its IoU with the object that it hits at the lowest threshold, or 0.
  std::vector<double> overlaps;
};

/// `detections` are best first.
Matches match(const std::vector<Detection>& detections, const std::vector<Object>& objects);

/// COCO's mAP, in points, of images that each count as often as their weight says.
class AveragePrecision {
 public:
  static constexpr size_t thresholds = 10;

  explicit AveragePrecision(const std::vector<const Matches*>& images);

  /// Over the lowest IoU thresholds: all for mAP50-95, one for mAP50.
  double mean(std::span<const double> weights, size_t over = thresholds) const;

 private:
  struct Entry {
    double score;
    uint32_t image;
    uint16_t hits;
    uint16_t ignored;
  };
  struct Class {
    std::vector<Entry> entries;                      // Best first.
    std::vector<std::pair<size_t, double>> objects;  // By image.
  };

  std::map<int64_t, Class> classes_;
};

}  // namespace planish
