#include "base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace planish {

FileLock::FileLock(const Path& path, Mode mode)
    : descriptor_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_with_errno("open", path);
  const int operation = mode == Mode::shared ? LOCK_SH : mode == Mode::alone ? LOCK_EX : LOCK_EX | LOCK_NB;
  do is_held_ = ::flock(descriptor_, operation) == 0;
  while (!is_held_ && errno == EINTR);
  if (is_held_ || errno == EWOULDBLOCK) return;
  ::close(descriptor_);
  fail_with_errno("lock", path);
}

FileLock::~FileLock() {
  // A forked child may share the descriptor, so closing it would not be enough.
  ::flock(descriptor_, LOCK_UN);
  ::close(descriptor_);
}

}  // namespace planish
