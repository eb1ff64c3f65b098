#include <array>
#include <bit>
#include <cstdlib>

#include "base/error.h"
#include "data/image/codecs.h"

namespace planish {
namespace {

enum Compression : uint32_t { none = 0, runs_of_8 = 1, runs_of_4 = 2, bit_fields = 3 };

constexpr size_t file_header_bytes = 14;

std::string_view slice(std::string_view bytes, size_t offset, size_t count) {
  if (offset + count > bytes.size()) fail("the file is cut short");
  return bytes.substr(offset, count);
}

template <typename T>
T field(std::string_view bytes, size_t offset) {
  T value{};
  slice(bytes, offset, sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
  return value;
}

struct Header {
  Extent extent;
  bool top_down = false;
  uint32_t bits = 0;
  uint32_t compression = none;
  std::array<uint32_t, 3> masks{0xff0000, 0xff00, 0xff};
  std::array<Pixel, 256> palette{};
  std::string_view data;

  int64_t row_of(int64_t line) const { return top_down ? line : extent.height - 1 - line; }
};

Header read_header(std::string_view bytes) {
  Header header;
  const auto size = field<uint32_t>(bytes, file_header_bytes);
  const bool os2 = size == 12;
  uint32_t colours = 0;
  if (os2) {
    header.extent = {field<uint16_t>(bytes, 20), field<uint16_t>(bytes, 18)};
    header.bits = field<uint16_t>(bytes, 24);
  } else {
    if (size < 40) fail("a header of {} bytes is not supported", size);
    const int64_t height = field<int32_t>(bytes, 22);
    header.extent = {std::abs(height), field<int32_t>(bytes, 18)};
    header.top_down = height < 0;
    header.bits = field<uint16_t>(bytes, 28);
    header.compression = field<uint32_t>(bytes, 30);
    colours = field<uint32_t>(bytes, 46);
  }
  using Kind = std::pair<uint32_t, uint32_t>;
  constexpr auto kinds = std::to_array<Kind>({{1, none},
                                              {4, none},
                                              {8, none},
                                              {16, none},
                                              {24, none},
                                              {32, none},
                                              {8, runs_of_8},
                                              {4, runs_of_4},
                                              {16, bit_fields},
                                              {24, bit_fields},
                                              {32, bit_fields}});
  if (std::ranges::count(kinds, Kind{header.bits, header.compression}) == 0) {
    fail("{} bits a pixel with compression {} is not supported", header.bits, header.compression);
  }
  if (header.bits == 16) header.masks = {0x7c00, 0x3e0, 0x1f};
  if (header.compression == bit_fields) {
    const auto masks = field<std::array<uint32_t, 3>>(bytes, 54);
    if (std::ranges::count(masks, 0) == 0) header.masks = masks;
  }

  size_t next = file_header_bytes + size;
  if (header.bits <= 8) {
    if (colours == 0 || colours > 1U << header.bits) colours = 1U << header.bits;
    for (uint32_t index = 0; index < colours; ++index, next += os2 ? 3 : 4) {
      const auto [blue, green, red] = field<std::array<uint8_t, 3>>(bytes, next);
      header.palette[index] = make_pixel(red, green, blue);
    }
  }
  // Some writers leave the offset of the pixels at 0, or point it at the palette.
  const size_t offset = field<uint32_t>(bytes, 10);
  header.data = bytes.substr(std::min(offset > file_header_bytes + size ? offset : next, bytes.size()));
  return header;
}

// Palette indices are packed from the high bits of each byte down.
uint32_t index_at(std::string_view packed, int64_t position, uint32_t bits) {
  const auto byte = static_cast<uint8_t>(packed[position * bits / 8]);
  return byte >> (8 - bits - position * bits % 8) & ((1U << bits) - 1);
}

uint32_t channel(uint32_t value, uint32_t mask) {
  const int shift = std::countr_zero(mask);
  const uint64_t level = (value & mask) >> shift;
  return mask >> shift == 255 ? level : level * 255 / (mask >> shift);
}

void read_rows(const Header& header, Image& image) {
  const auto [height, width] = header.extent;
  const size_t stride = (width * header.bits + 31) / 32 * 4;
  const auto [red, green, blue] = header.masks;
  for (int64_t line = 0; line < height; ++line) {
    const std::string_view packed = slice(header.data, line * stride, (width * header.bits + 7) / 8);
    Pixel* row = image.row(header.row_of(line));
    for (int64_t x = 0; x < width; ++x) {
      if (header.bits <= 8) {
        row[x] = header.palette[index_at(packed, x, header.bits)];
        continue;
      }
      uint32_t value = 0;
      for (uint32_t bit = 0; bit < header.bits; bit += 8) {
        value |= uint32_t{static_cast<uint8_t>(packed[(x * header.bits + bit) / 8])} << bit;
      }
      row[x] = make_pixel(channel(value, red), channel(value, green), channel(value, blue));
    }
  }
}

void read_runs(const Header& header, Image& image) {
  enum Escape : uint8_t { end_of_line = 0, end_of_image = 1, jump = 2 };
  std::ranges::fill(image.pixels(), header.palette[0]);
  int64_t x = 0;
  int64_t line = 0;
  const auto put = [&](uint32_t index) {
    if (x < image.width()) image.row(header.row_of(line))[x++] = header.palette[index];
  };
  for (size_t next = 0; line < image.height();) {
    const auto [count, code] = field<std::array<uint8_t, 2>>(header.data, next);
    next += 2;
    if (count > 0) {
      const std::string_view repeated = header.data.substr(next - 1, 1);
      for (uint32_t i = 0; i < count; ++i) put(index_at(repeated, i % (8 / header.bits), header.bits));
    } else if (code == end_of_line) {
      x = 0;
      ++line;
    } else if (code == end_of_image) {
      return;
    } else if (code == jump) {
      x += field<uint8_t>(header.data, next);
      line += field<uint8_t>(header.data, next + 1);
      next += 2;
    } else {
      const std::string_view literal = slice(header.data, next, (code * header.bits + 15) / 16 * size_t{2});
      for (uint32_t i = 0; i < code; ++i) put(index_at(literal, i, header.bits));
      next += literal.size();
    }
  }
}

}  // namespace

Decoded decode_bmp(std::string_view bytes) {
  const Header header = read_header(bytes);
  Image image(header.extent);
  const bool runs = header.compression == runs_of_8 || header.compression == runs_of_4;
  (runs ? read_runs : read_rows)(header, image);
  return {image};
}

}  // namespace planish
