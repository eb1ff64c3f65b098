#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/files.h"

namespace planish {

/// The bytes of one stored array. Reads may come from several threads at once.
class Bytes {
 public:
  Bytes() = default;
  Bytes(const Bytes&) = delete;
  Bytes& operator=(const Bytes&) = delete;
  virtual ~Bytes() = default;

  virtual size_t size() const = 0;
  virtual void read(size_t offset, std::span<std::byte> into) const = 0;

  /// True where a read costs as much as reading all that comes before it, unless that was just read.
  virtual bool sequential() const { return false; }

  /// Reads on to the end, and throws if there is a checksum and it is wrong.
  virtual void verify() const {}
};

/// Bytes on disk that have no name, so that not even a killed process leaves them behind.
class ScratchFile : public Bytes {
 public:
  /// `purpose` completes "cannot ..." in messages: "write 'out.npz'".
  ScratchFile(const Path& folder, std::string purpose);
  ~ScratchFile() override;

  void append(std::span<const std::byte> bytes);
  size_t size() const override { return size_; }
  void read(size_t offset, std::span<std::byte> into) const override;

 private:
  [[noreturn]] void fail_with_cause() const;

  std::string purpose_;
  int descriptor_;
  size_t size_ = 0;
};

/// Passes all the bytes to `sink`, in order, a bounded part at a time.
template <typename Sink>
void for_each_part(const Bytes& bytes, const Sink& sink) {
  std::vector<std::byte> buffer(std::min(bytes.size(), size_t{1} << 20));
  for (size_t offset = 0; offset < bytes.size(); offset += buffer.size()) {
    const std::span part(buffer.data(), std::min(buffer.size(), bytes.size() - offset));
    bytes.read(offset, part);
    sink(part);
  }
}

}  // namespace planish
