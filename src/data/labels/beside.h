#pragma once

#include "data/dataset.h"
#include "data/labels/truth.h"

// Labels in a file for each image, named like it: YOLO's text files, and masks.

namespace planish {

/// Boxes or masks if any of the images has such a file.
LabelKind label_kind_beside(const std::vector<Path>& images);

/// Whether a file, given relative to `root`, lies in a folder of masks that has one of images beside it.
bool is_mask_file(const Path& relative, const Path& root);

/// The labels of the images at the indices `drawn`.
Truth truth_beside(const std::vector<Path>& images, const std::vector<size_t>& drawn,
                   const DataOptions& options, const Signature& model);

}  // namespace planish
