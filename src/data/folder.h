#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace planish {

/// What a folder holds, at any depth, sorted by name and without stray files.
struct FolderContents {
  struct Entry {
    Path path;
    int64_t subfolder;  ///< An index into `subfolders`; -1 directly in the folder.
  };

  std::vector<std::string> subfolders;  ///< The top level only.
  std::vector<Entry> images;
  std::vector<Path> npz_files;
  std::vector<Path> npy_files;
};

/// Follows links. Throws for an image in a format that cannot be read.
FolderContents scan_folder(const Path& folder);

}  // namespace planish
