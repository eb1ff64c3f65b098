#include "data/labels/truth.h"

#include "base/error.h"

namespace planish {

Annotation annotate(const Truth& truth, size_t index, const Path& image, const Frame& frame) {
  const ImageTruth& stored = truth.images[index];
  Annotation annotation{frame, stored.objects};
  std::optional<Extent> extent = stored.extent;
  if (truth.kind == LabelKind::masks) {
    annotation.mask = read_mask(stored.file);
    extent = {annotation.mask.shape()[0], annotation.mask.shape()[1]};
    if (truth.binary_masks) std::ranges::replace(annotation.mask.mutable_values<uint16_t>(), 255, 1);
  }
  if (extent && *extent != Extent{frame.y.image, frame.x.image}) {
    fail("'{}' has {} x {} pixels when upright, but its labels are for {} x {}", image.string(),
         frame.x.image, frame.y.image, extent->width, extent->height);
  }
  if (!truth.relative_boxes) return annotation;
  const auto width = static_cast<double>(frame.x.image);
  const auto height = static_cast<double>(frame.y.image);
  for (Object& object : annotation.objects) {
    const auto [left, top, right, bottom] = object.box;
    object.box = {left * width, top * height, right * width, bottom * height};
  }
  return annotation;
}

Digest digest(const Truth& truth, size_t index) {
  const ImageTruth& stored = truth.images[index];
  Hasher hasher;
  if (truth.kind == LabelKind::masks) hasher.add(read_file(stored.file));
  for (const auto& [box, label, crowd] : stored.objects) {
    hasher.add(std::as_bytes(std::span(&box, 1))).add(label).add(int64_t{crowd ? 1 : 0});
  }
  return hasher.digest();
}

}  // namespace planish
