#include "metrics/segmentation/class_map.h"

#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace planish {
namespace {

// The two cells of the map that a pixel of the image lies between.
struct Between {
  int64_t before;
  int64_t after;
  float share;  // Of the second.
  bool seen;
};

std::vector<Between> place_pixels(const Frame::Axis& axis, int64_t cells) {
  std::vector<Between> places;
  places.reserve(axis.image);
  const auto count = static_cast<double>(cells);
  for (int64_t pixel = 0; pixel < axis.image; ++pixel) {
    const double at = axis.to_input(static_cast<double>(pixel) + 0.5) / static_cast<double>(axis.input);
    const double cell = std::clamp(at * count - 0.5, 0.0, count - 1);
    const auto before = static_cast<int64_t>(cell);
    places.push_back({before, std::min(before + 1, cells - 1), static_cast<float>(cell - std::floor(cell)),
                      at >= 0 && at <= 1});
  }
  return places;
}

}  // namespace

ClassMap::ClassMap(const SegmenterLayout& layout, const Tensor& output, int64_t image) : layout_(layout) {
  Shape shape = output.shape();
  if (shape.size() == 3) shape.insert(layout.channels_last ? shape.end() : shape.begin() + 1, 1);
  if (shape.size() != 4 || image >= shape[0] || output.size() == 0 ||
      shape[layout.channels_last ? 3 : 1] >= unseen)
    fail("an output of shape {} does not hold a map of classes for image {}", to_string(output.shape()),
         image);
  if (layout.channels_last) std::rotate(shape.begin() + 1, shape.begin() + 3, shape.end());
  std::tie(channels_, height_, width_) = std::tuple(shape[1], shape[2], shape[3]);
  tensor_ = output.rows(image, 1).cast(DType::float32);
  values_ = tensor_.values<float>();
  const int64_t pixels = height_ * width_;
  best_.resize(pixels);
  if (layout.holds_classes) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel)
      best_[pixel] =
          values_[pixel] >= 0 && values_[pixel] < unseen ? static_cast<uint16_t>(values_[pixel]) : unseen - 1;
    return;
  }
  classes_ = std::max<int64_t>(channels_, 2);
  second_.resize(pixels);
  // A strip of pixels at a time keeps the reads of every class near each other, in either layout.
  constexpr int64_t strip = 256;
  std::array<float, strip> top{};
  std::array<float, strip> next{};
  for (int64_t first = 0; first < pixels; first += strip) {
    top.fill(-INFINITY);
    next.fill(-INFINITY);
    for (int64_t label = 0; label < classes_; ++label) {
      for (int64_t at = 0, pixel = first; at < strip && pixel < pixels; ++at, ++pixel) {
        const float value = score(pixel, label);
        if (!(value > next[at])) continue;
        const bool leads = value > top[at];
        next[at] = leads ? std::exchange(top[at], value) : value;
        second_[pixel] = leads ? std::exchange(best_[pixel], label) : label;
      }
    }
  }
}

float ClassMap::score(int64_t pixel, int64_t label) const {
  if (channels_ > 1)
    return values_[layout_.channels_last ? pixel * channels_ + label : label * height_ * width_ + pixel];
  if (label == 1) return values_[pixel];
  return layout_.probabilities ? 1 - values_[pixel] : 0;
}

float ClassMap::logit(int64_t pixel, int64_t label) const {
  // Below one step of an 8-bit output, a probability says no more than that its class is far behind.
  constexpr float least = 1.0F / 256;
  constexpr float far = 1e4;
  const float value = score(pixel, label);
  if (std::isnan(value)) return -far;
  return layout_.probabilities ? std::log(std::clamp(value, least, 1.0F)) : std::clamp(value, -far, far);
}

std::vector<uint16_t> ClassMap::in_image(const Frame& frame) const {
  const std::vector<Between> columns = place_pixels(frame.x, width_);
  std::vector<uint16_t> labels;
  labels.reserve(frame.x.image * frame.y.image);
  for (const Between& y : place_pixels(frame.y, height_)) {
    for (const Between& x : columns) {
      const std::array corners{y.before * width_ + x.before, y.before * width_ + x.after,
                               y.after * width_ + x.before, y.after * width_ + x.after};
      uint16_t& chosen =
          labels.emplace_back(best_[corners[(y.share >= 0.5F ? 2 : 0) + (x.share >= 0.5F ? 1 : 0)]]);
      // A class that leads at all four corners leads between them.
      const bool agreed =
          std::ranges::all_of(corners, [&](int64_t corner) { return best_[corner] == chosen; });
      float top = -INFINITY;
      for (int64_t label = 0; label < classes_ && !agreed; ++label) {
        const auto across = [&](size_t left) {
          return score(corners[left], label) * (1 - x.share) + score(corners[left + 1], label) * x.share;
        };
        const float value = across(0) * (1 - y.share) + across(2) * y.share;
        if (value > top) std::tie(top, chosen) = std::pair(value, label);
      }
      if (!x.seen || !y.seen) chosen = unseen;
    }
  }
  return labels;
}

}  // namespace planish
