#include "data/image/preprocess.h"

#include <cmath>

#include "data/image/resample.h"

namespace planish {
namespace {

// Ultralytics and Transformers round the other side to the nearest pixel, and YOLOX rounds it down.
Extent fit_into(Extent image, Extent size, bool to_nearest) {
  const auto scaled = [&](int64_t side, int64_t to, int64_t from) {
    const double exact = static_cast<double>(side * to) / static_cast<double>(from);
    return std::max<int64_t>(std::lrint(to_nearest ? exact : std::floor(exact)), 1);
  };
  if (image.width * size.height <= image.height * size.width)
    return {size.height, scaled(image.width, size.height, image.height)};
  return {scaled(image.height, size.width, image.width), size.width};
}

// Proportions round down, as in torchvision's Resize.
Extent resized_extent(Extent image, const Preprocess& preprocess) {
  using enum Preprocess::Fit;
  const Extent size = preprocess.size;
  if (preprocess.fit == none) return image;
  if (preprocess.fit == exact) return size;
  if (preprocess.fit == letterbox || preprocess.fit == corner)
    return fit_into(image, size, preprocess.fit == letterbox);
  const int64_t longest = preprocess.longest_side;
  if (longest > 0 &&
      size.height * std::max(image.height, image.width) > longest * std::min(image.height, image.width)) {
    return fit_into(image, {longest, longest}, true);
  }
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

Kept keep(int64_t resized, int64_t crop, Preprocess::Fit fit) {
  if (crop > resized) return {0, resized, fit == Preprocess::Fit::corner ? 0 : (crop - resized) / 2};
  // Halves round to even, as in torchvision's CenterCrop.
  return {std::lrint(static_cast<double>(resized - crop) / 2), crop, 0};
}

void paint_padding(std::span<float> values, const Preprocess& preprocess) {
  const size_t plane = values.size() / preprocess.channels;
  for (size_t index = 0; index < values.size(); ++index) {
    const size_t channel = preprocess.channels_last ? index % preprocess.channels : index / plane;
    values[index] =
        static_cast<float>(preprocess.pad) * preprocess.scale[channel] + preprocess.offset[channel];
  }
}

}  // namespace

Shape Preprocess::shape(Extent extent) const {
  if (channels_last) return {1, extent.height, extent.width, channels};
  return {1, channels, extent.height, extent.width};
}

Frame Preprocess::frame(Extent image) const {
  const Extent resized = resized_extent(image, *this);
  const Extent input = crop.value_or(resized);
  const auto axis = [&](int64_t in_image, int64_t scaled, int64_t in_input) {
    const Kept kept = keep(scaled, in_input, fit);
    return Frame::Axis{in_image, in_input, static_cast<double>(scaled) / static_cast<double>(in_image),
                       static_cast<double>(kept.padding - kept.first)};
  };
  return {axis(image.width, resized.width, input.width), axis(image.height, resized.height, input.height)};
}

Tensor pixel_mask(const Port& input, const Frame& frame) {
  const Dims& dims = *input.type.dims;
  const int64_t height = dims[1].is_fixed() ? dims[1].size : frame.y.input;
  const int64_t width = dims[2].is_fixed() ? dims[2].size : frame.x.input;
  Image::check_extent({height, width});
  const auto inside = [](const Frame::Axis& axis, int64_t index, int64_t count) {
    const double at = axis.to_image((static_cast<double>(index) + 0.5) * static_cast<double>(axis.input) /
                                    static_cast<double>(count));
    return at >= 0 && at < static_cast<double>(axis.image);
  };
  Tensor mask = Tensor::empty(DType::uint8, {1, height, width});
  auto next = mask.mutable_values<uint8_t>().begin();
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x)
      *next++ = inside(frame.y, y, height) && inside(frame.x, x, width) ? 1 : 0;
  }
  return mask.cast(input.type.dtype);
}

Digest Preprocess::digest() const {
  const Extent cropped = crop.value_or(Extent{});
  const auto choices = std::to_array<int64_t>(
      {static_cast<int64_t>(fit), size.height, size.width, cropped.height, cropped.width,
       static_cast<int64_t>(interpolation), channels, channels_last ? 1 : 0, static_cast<int64_t>(dtype),
       longest_side, pad, bgr ? 1 : 0});
  Hasher hasher;
  hasher.add(std::as_bytes(std::span(choices)));
  return hasher.add(std::as_bytes(std::span(scale))).add(std::as_bytes(std::span(offset))).digest();
}

Tensor to_tensor(Image image, const Preprocess& preprocess) {
  if (preprocess.channels == 1) make_grey(image);
  if (preprocess.channels == 3 && preprocess.bgr) {
    for (Pixel& pixel : image.pixels()) pixel = make_pixel(pixel >> 16 & 255, pixel >> 8 & 255, pixel & 255);
  }
  const Extent resized = resized_extent(image.extent(), preprocess);
  const Extent extent = preprocess.crop.value_or(resized);
  Image::check_extent(extent);
  const Kept rows = keep(resized.height, extent.height, preprocess.fit);
  const Kept columns = keep(resized.width, extent.width, preprocess.fit);

  Tensor tensor = Tensor::empty(DType::float32, preprocess.shape(extent));
  const std::span<float> values = tensor.mutable_values<float>();
  if (Extent{rows.count, columns.count} != extent) paint_padding(values, preprocess);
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
