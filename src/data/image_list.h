#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace planish {

struct ListedImage {
  Path path;
  std::string label;  ///< Empty if it has none.
  size_t line;
};

/// Reads a CSV, TSV or text list; never empty. Without `labels_matter`, a doubt about which column holds the
/// labels is no error.
std::vector<ListedImage> read_image_list(const Path& list, bool labels_matter);

}  // namespace planish
