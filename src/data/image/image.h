#pragma once

#include <cstdint>
#include <span>

#include "base/files.h"
#include "base/tensor.h"

namespace planish {

struct Extent {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const Extent&) const = default;
};

/// Red in the lowest byte, then green and blue. The highest byte means nothing.
using Pixel = uint32_t;

constexpr Pixel make_pixel(uint32_t red, uint32_t green, uint32_t blue) {
  return red | green << 8 | blue << 16;
}

class Image {
 public:
  static constexpr int64_t max_side = 65'535;
  static constexpr int64_t max_pixels = 128'000'000;

  /// Pixels are left uninitialized. Throws for an extent that is empty or past the limits.
  explicit Image(Extent extent);
  static void check_extent(Extent extent);

  int64_t height() const { return pixels_.shape()[0]; }
  int64_t width() const { return pixels_.shape()[1]; }
  Extent extent() const { return {height(), width()}; }

  std::span<Pixel> pixels() { return pixels_.mutable_values<Pixel>(); }
  Pixel* row(int64_t y) { return pixels().data() + y * width(); }
  const Pixel* row(int64_t y) const { return pixels_.values<Pixel>().data() + y * width(); }

 private:
  Tensor pixels_;
};

/// Whether the name ends as those of images do, in a format that can be read or not.
bool has_image_extension(const Path& path);

/// Whether the first bytes are those of an image, in a format that can be read or not.
bool has_image_content(const Path& path);

/// Throws unless the first bytes are those of a JPEG, PNG, WebP or BMP file.
void check_image_format(const Path& path);

/// Decodes a file and turns it upright by its EXIF orientation.
Image read_image(const Path& path);

/// Decodes a PNG file of class indices, with a palette or in grey, as uint16 [height, width].
Tensor read_mask(const Path& path);

/// Puts each pixel's luma (ITU-R 601) into its red byte.
void make_grey(Image& image);

}  // namespace planish
