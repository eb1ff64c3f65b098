#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/arrays/npy.h"

namespace planish {

/// Whether the first bytes are those of a .npy file or a zip archive.
bool has_array_content(const Path& path);

/// A .npz file, or a .npy file, which holds one array whose name is empty.
class ArrayFile {
 public:
  explicit ArrayFile(const Path& path);

  const Path& path() const { return path_; }
  const std::vector<std::string>& names() const { return names_; }

  /// The array with `names()[index]`. It may outlive this object.
  StoredArray open(size_t index) const;

  struct Archive;

 private:
  Path path_;
  std::shared_ptr<Archive> archive_;  ///< Null for a .npy file.
  std::vector<std::string> names_;
  std::vector<uint64_t> members_;
};

}  // namespace planish
