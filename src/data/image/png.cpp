#include <png.h>

#include <vector>

#include "base/error.h"
#include "data/image/codecs.h"

namespace planish {
namespace {

struct Reader {
  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr, [](png_structp, png_const_charp text) { fail("{}", text); },
      [](png_structp, png_const_charp) {});
  png_infop info = png_create_info_struct(png);

  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
};

void take_bytes(png_structp png, png_bytep into, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (rest.size() < count) fail("the file is cut short");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(into), count));
}

}  // namespace

Decoded decode_png(std::string_view bytes) {
  const Reader reader;
  const auto [png, info] = std::pair(reader.png, reader.info);
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &bytes, take_bytes);
  png_read_info(png, info);
  Decoded decoded{Image({png_get_image_height(png, info), png_get_image_width(png, info)})};

  png_set_expand(png);
  png_set_strip_16(png);
  png_set_gray_to_rgb(png);
  png_set_filler(png, 0, PNG_FILLER_AFTER);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);
  std::vector<png_bytep> rows(decoded.image.height());
  for (size_t y = 0; y < rows.size(); ++y) rows[y] = reinterpret_cast<png_bytep>(decoded.image.row(y));
  png_read_image(png, rows.data());
  png_read_end(png, info);

  png_uint_32 size = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(png, info, &size, &exif) != 0) decoded.exif.assign(exif, exif + size);
  return decoded;
}

Tensor decode_png_indices(std::string_view bytes) {
  const Reader reader;
  const auto [png, info] = std::pair(reader.png, reader.info);
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &bytes, take_bytes);
  png_read_info(png, info);
  const Extent extent{png_get_image_height(png, info), png_get_image_width(png, info)};
  Image::check_extent(extent);

  png_set_packing(png);
  png_set_swap(png);
  png_set_strip_alpha(png);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);
  const int64_t channels = png_get_channels(png, info);
  Tensor stored = Tensor::empty(png_get_bit_depth(png, info) == 16 ? DType::uint16 : DType::uint8,
                                {extent.height, extent.width, channels});
  std::vector<png_bytep> rows(extent.height);
  for (size_t y = 0; y < rows.size(); ++y)
    rows[y] = reinterpret_cast<png_bytep>(&stored.mutable_bytes()[y * png_get_rowbytes(png, info)]);
  png_read_image(png, rows.data());

  const Tensor wide = stored.cast(DType::uint16);
  const auto samples = wide.values<uint16_t>();
  Tensor indices = Tensor::empty(DType::uint16, {extent.height, extent.width});
  auto next = samples.begin();
  for (uint16_t& index : indices.mutable_values<uint16_t>()) {
    index = *next;
    if (std::count(next, next + channels, index) != channels)
      fail("it holds colours, not class indices; save it with a palette, or in grey");
    next += channels;
  }
  return indices;
}

}  // namespace planish
