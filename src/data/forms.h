#pragma once

#include "data/dataset.h"
#include "data/folder.h"

namespace planish {

// One function for each form of DATA; open_dataset picks among them.
std::unique_ptr<Dataset> open_single_image(const DataOptions& options, const Signature& model);
std::unique_ptr<Dataset> open_image_list(const DataOptions& options, const Signature& model);
std::unique_ptr<Dataset> open_coco(const Path& file, const DataOptions& options, const Signature& model);
std::unique_ptr<Dataset> open_image_folder(const FolderContents& contents, const DataOptions& options,
                                           const Signature& model);
std::unique_ptr<Dataset> open_stacked_arrays(const DataOptions& options, const Signature& model);
std::unique_ptr<Dataset> open_feed_files(const std::vector<Path>& files, const DataOptions& options,
                                         const Signature& model);

}  // namespace planish
