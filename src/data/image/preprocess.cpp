#include "data/image/preprocess.h"

#include <cmath>

#include "data/image/resample.h"

namespace planish {
namespace {

// Proportions round down, as in torchvision's Resize.
Extent resized_extent(Extent image, const Preprocess& preprocess) {
  using enum Preprocess::Fit;
  const Extent size = preprocess.size;
  if (preprocess.fit == none) return image;
  if (preprocess.fit == exact) return size;
  const int64_t least_width = preprocess.fit == cover ? size.width : size.height;
  if (image.width * size.height <= image.height * least_width) {
    return {least_width * image.height / image.width, least_width};
  }
  return {size.height, size.height * image.width / image.height};
}

// The part of a resized axis that a centre crop keeps.
struct Kept {
  int64_t first;
  int64_t count;
  int64_t padding;  // Before the first.
};

Kept keep_centre(int64_t resized, int64_t crop) {
  if (crop > resized) return {0, resized, (crop - resized) / 2};
  // Halves round to even, as in torchvision's CenterCrop.
  return {std::lrint(static_cast<double>(resized - crop) / 2), crop, 0};
}

void paint_black(std::span<float> values, const Preprocess& preprocess) {
  const size_t plane = values.size() / preprocess.channels;
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] = preprocess.offset[preprocess.channels_last ? index % preprocess.channels : index / plane];
  }
}

}  // namespace

Shape Preprocess::shape(Extent extent) const {
  if (channels_last) return {1, extent.height, extent.width, channels};
  return {1, channels, extent.height, extent.width};
}

Digest Preprocess::digest() const {
  const Extent cropped = crop.value_or(Extent{});
  const auto choices = std::to_array<int64_t>(
      {static_cast<int64_t>(fit), size.height, size.width, cropped.height, cropped.width,
       static_cast<int64_t>(interpolation), channels, channels_last ? 1 : 0, static_cast<int64_t>(dtype)});
  Hasher hasher;
  hasher.add(std::as_bytes(std::span(choices)));
  return hasher.add(std::as_bytes(std::span(scale))).add(std::as_bytes(std::span(offset))).digest();
}

Tensor to_tensor(Image image, const Preprocess& preprocess) {
  if (preprocess.channels == 1) make_grey(image);
  const Extent resized = resized_extent(image.extent(), preprocess);
  const Extent extent = preprocess.crop.value_or(resized);
  Image::check_extent(extent);
  const Kept rows = keep_centre(resized.height, extent.height);
  const Kept columns = keep_centre(resized.width, extent.width);

  Tensor tensor = Tensor::empty(DType::float32, preprocess.shape(extent));
  const std::span<float> values = tensor.mutable_values<float>();
  if (Extent{rows.count, columns.count} != extent) paint_black(values, preprocess);
  const int64_t pixel_stride = preprocess.channels_last ? preprocess.channels : 1;
  const Canvas canvas{.origin = &values[(rows.padding * extent.width + columns.padding) * pixel_stride],
                      .channels = preprocess.channels,
                      .row_stride = extent.width * pixel_stride,
                      .plane_stride = preprocess.channels_last ? 1 : extent.height * extent.width,
                      .scale = preprocess.scale,
                      .offset = preprocess.offset};
  resample(
      image, make_taps(preprocess.interpolation, image.width(), resized.width, columns.first, columns.count),
      make_taps(preprocess.interpolation, image.height(), resized.height, rows.first, rows.count), canvas);
  return tensor.cast(preprocess.dtype);
}

}  // namespace planish
