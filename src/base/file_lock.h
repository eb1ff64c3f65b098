#pragma once

#include "base/files.h"

namespace planish {

/// Between processes and threads, also over NFS. It makes its file if need be.
class FileLock {
 public:
  enum class Mode { shared, alone, alone_or_not_at_all };

  FileLock(const Path& path, Mode mode);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  bool is_held() const { return is_held_; }

 private:
  int descriptor_;
  bool is_held_ = false;
};

}  // namespace planish
