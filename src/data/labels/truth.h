#pragma once

#include <optional>

#include "base/files.h"
#include "base/hash.h"
#include "data/annotations.h"
#include "data/image/image.h"

namespace planish {

struct ImageTruth {
  Path file;  ///< Its own file of labels, if it has one.
  std::vector<Object> objects;
  std::optional<Extent> extent;  ///< The size that the labels were made for, if they say.
};

/// The boxes or masks of some images, as they are stored.
struct Truth {
  LabelKind kind = LabelKind::none;
  std::vector<ImageTruth> images;
  bool relative_boxes = false;  ///< In fractions of the image's sides.
  bool binary_masks = false;    ///< Black and white, so that 255 is class 1.
  std::vector<int64_t> category_ids;
};

/// Reads the mask, if there is one. Throws if the labels are for an image of another size than `image`.
Annotation annotate(const Truth& truth, size_t index, const Path& image, const Frame& frame);

Digest digest(const Truth& truth, size_t index);

}  // namespace planish
