#pragma once

#include <string>
#include <string_view>

#include "data/image/image.h"

namespace planish {

struct Decoded {
  Image image;
  std::string exif;  ///< Empty if the file has none.
};

/// What precedes EXIF data in a JPEG file, and sometimes in the others.
constexpr std::string_view exif_prefix{"Exif\0\0", 6};

// These throw an Error that gives the cause; the caller adds the file's name.
Decoded decode_jpeg(std::string_view bytes);
Decoded decode_png(std::string_view bytes);
/// Palette indices or grey levels as they are stored: uint16 [height, width].
Tensor decode_png_indices(std::string_view bytes);
Decoded decode_webp(std::string_view bytes);
Decoded decode_bmp(std::string_view bytes);

}  // namespace planish
