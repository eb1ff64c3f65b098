#pragma once

#include "metrics/detection/layout.h"

namespace planish {

struct Detection {
  Box box;
  double score = 0;
  int64_t label = 0;
  int64_t row = 0;  ///< Where the outputs hold it.
};

/// All that a detector says of one image, before any threshold. Boxes are in the model's own units.
struct Proposals {
  std::vector<Box> boxes;
  /// With `labels`, one for each box; without, `classes` for each.
  std::vector<float> scores;
  std::vector<int64_t> labels;
  int64_t classes = 1;

  float score(int64_t row, int64_t label) const {
    return scores[labels.empty() ? row * classes + label : row];
  }
};

/// Values that are not finite give a score of 0.
Proposals decode(const DetectorLayout& layout, const Outputs& outputs, int64_t image);

/// The detections, best first, after NMS where the layout needs it.
std::vector<Detection> detect(const DetectorLayout& layout, const Proposals& proposals);

double intersection(const Box& a, const Box& b);
double iou(const Box& a, const Box& b);

}  // namespace planish
