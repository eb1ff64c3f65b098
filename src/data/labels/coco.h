#pragma once

#include <map>

#include "data/dataset.h"
#include "data/labels/truth.h"

namespace planish {

/// A file in COCO's format for object detection.
struct CocoFile {
  struct Entry {
    Path path;
    ImageTruth truth;  ///< Labelled with category ids.
  };

  Path path;
  std::vector<Entry> images;  ///< By id; never empty.
  std::map<int64_t, std::string> categories;
};

/// The file in a folder, or in its `annotations`, that has one of the usual names. Throws if there are
/// several.
std::optional<Path> find_coco_file(const Path& folder);

CocoFile read_coco(const Path& path);

/// The objects of the images at these indices; no labels if the file has no objects at all.
Truth coco_truth(const CocoFile& coco, const std::vector<size_t>& drawn, const DataOptions& options,
                 const Signature& model);

}  // namespace planish
