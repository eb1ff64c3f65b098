#pragma once

#include "metrics/metric.h"

namespace planish {

/// Where a segmenter's outputs hold what.
struct SegmenterLayout {
  size_t output = 0;
  bool channels_last = false;
  bool holds_classes = false;  ///< A class for each pixel, and no scores.
  bool probabilities = false;
};

/// What a segmenter says of one image, at the resolution of its output.
class ClassMap {
 public:
  /// One channel of scores is read as class 1 against class 0.
  ClassMap(const SegmenterLayout& layout, const Tensor& output, int64_t image);

  int64_t height() const { return height_; }
  int64_t width() const { return width_; }
  /// 0 where the output has no scores.
  int64_t classes() const { return classes_; }

  /// By pixel, row after row.
  const std::vector<uint16_t>& best() const { return best_; }
  const std::vector<uint16_t>& second() const { return second_; }
  float logit(int64_t pixel, int64_t label) const;

  /// The class of each of the image's own pixels, with scores interpolated bilinearly; `unseen` where the
  /// image was cropped.
  std::vector<uint16_t> in_image(const Frame& frame) const;
  static constexpr uint16_t unseen = UINT16_MAX;

 private:
  float score(int64_t pixel, int64_t label) const;

  SegmenterLayout layout_;
  Tensor tensor_;
  std::span<const float> values_;
  int64_t height_ = 0;
  int64_t width_ = 0;
  int64_t channels_ = 1;
  int64_t classes_ = 0;
  std::vector<uint16_t> best_;
  std::vector<uint16_t> second_;
};

}  // namespace planish
