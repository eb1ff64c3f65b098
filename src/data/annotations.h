#pragma once

#include "base/tensor.h"

namespace planish {

/// What labels tell: each sample's class, the objects in it, or each pixel's class.
enum class LabelKind { none, classes, boxes, masks };

/// Where an image lies in the model's input. Coordinates run from the pixels' edges.
struct Frame {
  struct Axis {
    int64_t image = 0;  ///< Sizes in pixels.
    int64_t input = 0;
    double scale = 1;
    double offset = 0;

    double to_input(double at) const { return at * scale + offset; }
    double to_image(double at) const { return (at - offset) / scale; }
  };

  Axis x;
  Axis y;
};

struct Box {
  double left = 0;
  double top = 0;
  double right = 0;
  double bottom = 0;

  double area() const { return std::max(right - left, 0.0) * std::max(bottom - top, 0.0); }
};

struct Object {
  Box box;
  int64_t label = 0;
  bool crowd = false;  ///< Many objects under one box, where detections count neither way.
};

/// An image's labels, in its own pixels.
struct Annotation {
  static constexpr uint16_t ignored = 255;

  Frame frame;
  std::vector<Object> objects;
  Tensor mask;  ///< uint16 [height, width]: a class, or `ignored`.
};

}  // namespace planish
