#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace planish {

using ByteSink = std::function<void(std::span<const std::byte>)>;

/// Writes an uncompressed zip64 archive front to back. libzip must seek in what it writes, which an
/// OutputFile does not allow.
class ZipWriter {
 public:
  explicit ZipWriter(ByteSink sink) : sink_(std::move(sink)) {}

  /// `contents` passes the member's bytes to its argument. It is called twice, first for the checksum.
  void add(const std::string& name, const std::function<void(const ByteSink&)>& contents);
  void finish();

 private:
  void write(const std::string& bytes);

  ByteSink sink_;
  uint64_t position_ = 0;
  uint64_t members_ = 0;
  std::string directory_;
};

}  // namespace planish
