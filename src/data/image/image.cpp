#include "data/image/image.h"

#include <libexif/exif-data.h>

#include <array>
#include <bit>

#include "base/error.h"
#include "data/image/codecs.h"
#include "data/text.h"

namespace planish {
namespace {

using namespace std::string_view_literals;

static_assert(std::endian::native == std::endian::little, "decoders write a Pixel as R, G, B, X");

constexpr size_t max_file_bytes = size_t{1} << 30;

struct Format {
  std::string_view name;
  std::string_view magic;  ///< The first bytes; '?' stands for any.
  Decoded (*decode)(std::string_view) = nullptr;
};

constexpr auto formats = std::to_array<Format>({
    {"JPEG", "\xff\xd8\xff", decode_jpeg},
    {"PNG", "\x89PNG", decode_png},
    {"WebP", "RIFF????WEBP", decode_webp},
    {"BMP", "BM?????????????\0\0\0"sv, decode_bmp},
    {"GIF", "GIF87a"},
    {"GIF", "GIF89a"},
    {"TIFF", "II*\0"sv},
    {"TIFF", "MM\0*"sv},
    {"HEIC", "????ftyphei"},
    {"HEIC", "????ftypmif1"},
    {"AVIF", "????ftypavi"},
    {"JPEG 2000", "\0\0\0\x0cjP"sv},
    {"JPEG XL", "\0\0\0\x0cJXL"sv},
    {"JPEG XL", "\xff\x0a"},
});

constexpr auto image_extensions = std::to_array<std::string_view>(
    {".jpg",  ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".heif",
     ".avif", ".jp2",  ".jxl", ".ppm",  ".pgm", ".pbm",  ".pnm", ".tga", ".exr", ".dcm",  ".dng"});

const Format* find_format(const InputFile& file) {
  const std::string head = first_bytes(file, 32);
  const auto found = std::ranges::find_if(formats, [&](const Format& format) {
    return std::ranges::equal(format.magic, head.substr(0, format.magic.size()),
                              [](char wanted, char byte) { return wanted == '?' || wanted == byte; });
  });
  return found == formats.end() ? nullptr : &*found;
}

const Format& readable_format(const InputFile& file) {
  const Format* format = find_format(file);
  const auto refuse = [&](std::string_view cause) {
    fail("cannot read the image '{}': {}", file.path().string(), cause);
  };
  if (file.size() == 0) refuse("the file is empty");
  if (format == nullptr) refuse("it is not a JPEG, PNG, WebP or BMP file");
  if (format->decode == nullptr) {
    refuse(
        fmt::format("{} is not supported; convert it to JPEG, PNG, WebP or BMP, or remove it", format->name));
  }
  if (file.size() > max_file_bytes) refuse("the file is larger than the limit of 1 GiB");
  return *format;
}

int orientation_of(std::string exif) {
  if (exif.empty()) return 1;
  if (!exif.starts_with(exif_prefix)) exif.insert(0, exif_prefix);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()),
      exif_data_unref);
  if (!data) throw std::bad_alloc();
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) return exif_get_slong(entry->data, order);
  return entry->format == EXIF_FORMAT_SHORT && entry->size >= 2 ? exif_get_short(entry->data, order) : 1;
}

Image turn_upright(const Image& stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const Pixel* origin =
      stored.row(from_bottom ? stored.height() - 1 : 0) + (from_right ? stored.width() - 1 : 0);
  int64_t step_x = from_right ? -1 : 1;
  int64_t step_y = from_bottom ? -stored.width() : stored.width();
  Extent extent = stored.extent();
  if (orientation >= 5) {
    std::swap(step_x, step_y);
    std::swap(extent.height, extent.width);
  }
  Image upright(extent);
  Pixel* out = upright.row(0);
  // Narrow bands keep the stored rows that a quarter turn reads in the cache.
  constexpr int64_t band = 64;
  for (int64_t left = 0; left < extent.width; left += band) {
    const int64_t right = std::min(left + band, extent.width);
    for (int64_t y = 0; y < extent.height; ++y) {
      for (int64_t x = left; x < right; ++x) out[y * extent.width + x] = origin[y * step_y + x * step_x];
    }
  }
  return upright;
}

}  // namespace

Image::Image(Extent extent) {
  check_extent(extent);
  pixels_ = Tensor::empty(dtype_of<Pixel>(), {extent.height, extent.width});
}

void Image::check_extent(Extent extent) {
  const auto [height, width] = extent;
  if (height < 1 || width < 1) fail("{} x {} pixels is not a possible size", width, height);
  if (height > max_side || width > max_side || height * width > max_pixels) {
    fail("{} x {} pixels is past the limit of {} million, and {} a side", width, height,
         max_pixels / 1'000'000, max_side);
  }
}

bool has_image_extension(const Path& path) {
  return std::ranges::count(image_extensions, lower_extension(path)) > 0;
}

bool has_image_content(const Path& path) { return find_format(InputFile(path)) != nullptr; }

void check_image_format(const Path& path) { readable_format(InputFile(path)); }

Image read_image(const Path& path) {
  const InputFile file(path);
  const Format& format = readable_format(file);
  const std::string bytes = first_bytes(file, file.size());
  try {
    Decoded decoded = format.decode(bytes);
    return turn_upright(decoded.image, orientation_of(std::move(decoded.exif)));
  } catch (const Error& error) {
    fail("cannot read the {} image '{}': {}", format.name, path.string(), error.what());
  }
}

Tensor read_mask(const Path& path) {
  const InputFile file(path);
  const Format& format = readable_format(file);
  try {
    if (format.name != "PNG") fail("it is a {} file, not a PNG file", format.name);
    return decode_png_indices(first_bytes(file, file.size()));
  } catch (const Error& error) {
    fail("cannot read the mask '{}': {}", path.string(), error.what());
  }
}

void make_grey(Image& image) {
  for (Pixel& pixel : image.pixels()) {
    pixel = ((pixel & 255) * 19595 + (pixel >> 8 & 255) * 38470 + (pixel >> 16 & 255) * 7471 + 32768) >> 16;
  }
}

}  // namespace planish
