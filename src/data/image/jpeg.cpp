#include <array>
#include <cstdio>
#include <vector>

#include <jpeglib.h>

// Reads the settings that jpeglib.h defines.
#include <jerror.h>

#include "base/error.h"
#include "data/image/codecs.h"

namespace planish {
namespace {

[[noreturn]] void on_error(j_common_ptr info) {
  if (info->err->msg_code == JWRN_JPEG_EOF) fail("the file is cut short");
  std::array<char, JMSG_LENGTH_MAX> text{};
  info->err->format_message(info, text.data());
  fail("{}", text.data());
}

// After these warnings libjpeg makes up the pixels that it lacks. The others leave the picture whole.
void on_message(j_common_ptr info, int level) {
  constexpr std::array lost_pixels{JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_ARITH_BAD_CODE,
                                   JWRN_MUST_RESYNC};
  if (level < 0 && std::ranges::count(lost_pixels, info->err->msg_code) > 0) on_error(info);
}

std::string find_exif(const jpeg_decompress_struct& info) {
  for (const jpeg_marker_struct* marker = info.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(exif_prefix)) return std::string(data);
  }
  return {};
}

// Adobe's programs store the inks inverted, and readers assume that all others do too.
Pixel from_inverted_cmyk(Pixel inks) {
  const auto light = [&](int shift) { return ((inks >> shift & 255) * (inks >> 24) + 127) / 255; };
  return make_pixel(light(0), light(8), light(16));
}

}  // namespace

Decoded decode_jpeg(std::string_view bytes) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct info{};
  info.err = jpeg_std_error(&errors);
  errors.error_exit = on_error;
  errors.emit_message = on_message;
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> cleanup(
      &info, jpeg_destroy_decompress);
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  jpeg_save_markers(&info, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&info, TRUE);

  Decoded decoded{Image({info.image_height, info.image_width}), find_exif(info)};
  const bool inks = info.num_components == 4;
  info.out_color_space = inks ? JCS_CMYK : JCS_EXT_RGBX;
  jpeg_start_decompress(&info);
  std::vector<JSAMPROW> rows(info.output_height);
  for (size_t y = 0; y < rows.size(); ++y) rows[y] = reinterpret_cast<JSAMPROW>(decoded.image.row(y));
  while (info.output_scanline < rows.size()) {
    jpeg_read_scanlines(&info, &rows[info.output_scanline], rows.size() - info.output_scanline);
  }
  if (inks) std::ranges::transform(decoded.image.pixels(), decoded.image.row(0), from_inverted_cmyk);
  return decoded;
}

}  // namespace planish
