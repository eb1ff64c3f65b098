#include "data/arrays/zip_writer.h"

#include <zlib.h>

#include "base/error.h"

namespace planish {
namespace {

// The records are those of PKWARE's APPNOTE, section 4.3.
constexpr uint16_t zip64_version = 45;
constexpr uint16_t utf8_names = 1 << 11;
constexpr uint16_t stored = 0;
constexpr uint32_t start_of_1980 = 0x0021'0000;
constexpr uint16_t zip64_field = 1;
constexpr uint32_t see_zip64 = 0xffff'ffff;

template <typename... Numbers>
std::string pack(Numbers... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof(numbers)), ...);
  return bytes;
}

}  // namespace

void ZipWriter::write(const std::string& bytes) {
  sink_(std::as_bytes(std::span(bytes)));
  position_ += bytes.size();
}

void ZipWriter::add(const std::string& name, const std::function<void(const ByteSink&)>& contents) {
  if (name.size() > UINT16_MAX) fail("the name '{:.40}...' is too long for a .npz file", name);
  uint32_t checksum = 0;
  uint64_t size = 0;
  contents([&](std::span<const std::byte> part) {
    if (!part.empty()) checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(part.data()), part.size());
    size += part.size();
  });
  const std::string common = pack(zip64_version, utf8_names, stored, start_of_1980, checksum, see_zip64,
                                  see_zip64, static_cast<uint16_t>(name.size()));
  const std::string local_extra = pack(zip64_field, uint16_t{16}, size, size);
  const std::string central_extra = pack(zip64_field, uint16_t{24}, size, size, position_);
  const std::string no_comment_disk_or_attributes(10, '\0');
  directory_ += "PK\1\2" + pack(zip64_version) + common + pack(static_cast<uint16_t>(central_extra.size())) +
                no_comment_disk_or_attributes + pack(see_zip64) + name + central_extra;
  write("PK\3\4" + common + pack(static_cast<uint16_t>(local_extra.size())) + name + local_extra);
  contents(sink_);
  position_ += size;
  ++members_;
}

void ZipWriter::finish() {
  const uint64_t directory_start = position_;
  write(directory_);
  const uint64_t directory_end = position_;
  constexpr uint32_t first_disk = 0;
  constexpr uint32_t disks = 1;
  constexpr uint64_t rest_of_record = 44;
  constexpr uint16_t no_comment = 0;
  write("PK\6\6" + pack(rest_of_record, zip64_version, zip64_version, first_disk, first_disk, members_,
                        members_, directory_end - directory_start, directory_start));
  write("PK\6\7" + pack(first_disk, directory_end, disks));
  write("PK\5\6" + pack(first_disk, see_zip64, see_zip64, see_zip64, no_comment));
}

}  // namespace planish
