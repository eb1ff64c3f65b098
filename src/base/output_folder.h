#pragma once

#include <functional>
#include <optional>

#include "base/files.h"

namespace planish {

/// A result of several files in a folder that may hold others. Whenever the process stops, even by a kill,
/// the folder shows the whole old result or the whole new one, and the other files are never touched. On a
/// file system without links, each file is still replaced atomically.
class OutputFolder {
 public:
  /// Creates the folder and locks it against other writers. Without a commit, a folder that was created goes
  /// again.
  explicit OutputFolder(Path path);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  /// `write` puts the new result's files into the empty folder that it is given. They then take the place of
  /// the files of the same names and of `obsolete`.
  void commit(const std::function<void(const Path& staging)>& write,
              const std::vector<std::string>& obsolete = {});

 private:
  void switch_to(const Path& work, const std::vector<std::string>& names) const;
  void settle() const;

  Path path_;
  /// The outermost folder that did not exist before.
  std::optional<Path> created_;
  int lock_ = -1;
};

}  // namespace planish
