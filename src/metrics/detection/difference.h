#pragma once

#include "metrics/detection/decode.h"

namespace planish {

/// What one model makes of one image.
struct Seen {
  Proposals proposals;
  std::vector<Detection> detections;
};

/// How a build's view of an image differs from the reference's. Each field adds up over images.
struct DetectionDifference {
  double error = 0;  ///< Squared errors of scores, and of boxes in IoU weighted by their scores.
  double mass = 0;   ///< The scores that those are spread over.

  double confident = 0;  ///< The reference's confident detections.
  double lost = 0;       ///< Those that the build does not keep.
  double fading = 0;     ///< The same, but a near miss counts in part, whichever side it falls on.
  double invented = 0;   ///< Like `fading`, for the build's confident detections.

  /// Objects' worth of average precision to expect from the errors, given `overlaps`.
  double expected_misses = 0;
};

/// `overlaps` has each of the reference's detections' IoU with its object; it is empty without labels.
DetectionDifference compare(const Seen& reference, const Seen& build, std::span<const double> overlaps);

}  // namespace planish
