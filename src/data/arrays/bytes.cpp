#include "data/arrays/bytes.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/error.h"

namespace planish {

ScratchFile::ScratchFile(const Path& folder, std::string purpose) : purpose_(std::move(purpose)) {
  std::string name = (folder / ".planish-XXXXXX").string();
  descriptor_ = ::mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) fail_with_cause();
  ::unlink(name.c_str());
}

ScratchFile::~ScratchFile() { ::close(descriptor_); }

void ScratchFile::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_cause();
    size_ += count;
    bytes = bytes.subspan(count);
  }
}

void ScratchFile::read(size_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = ::pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_with_cause();
    offset += count;
    into = into.subspan(count);
  }
}

void ScratchFile::fail_with_cause() const {
  fail("cannot {}: {}", purpose_, std::generic_category().message(errno));
}

}  // namespace planish
