#include "data/dataset.h"

#include "base/error.h"
#include "data/arrays/array_file.h"
#include "data/forms.h"
#include "data/image/image.h"
#include "data/labels/coco.h"
#include "data/text.h"

namespace planish {
namespace {

std::unique_ptr<Dataset> open_folder(const DataOptions& options, const Signature& model) {
  if (const auto coco = find_coco_file(options.source)) return open_coco(*coco, options, model);
  const FolderContents contents = scan_folder(options.source);
  if (!contents.images.empty() && !contents.npz_files.empty()) {
    fail("the folder '{}' holds both images ('{}') and feeds ('{}'): keep one kind in it",
         options.source.string(), contents.images.front().path.string(), contents.npz_files.front().string());
  }
  if (!contents.images.empty()) return open_image_folder(contents, options, model);
  if (!contents.npz_files.empty()) return open_feed_files(contents.npz_files, options, model);
  if (!contents.npy_files.empty()) return open_feed_files(contents.npy_files, options, model);
  fail("the folder '{}' holds no images and no .npz or .npy files", options.source.string());
}

}  // namespace

std::unique_ptr<Dataset> open_dataset(const DataOptions& options, const Signature& model) {
  const Path& source = options.source;
  if (model.inputs.empty()) fail("the model has no inputs for '{}' to feed", source.string());
  std::error_code error;
  if (std::filesystem::is_directory(source, error)) return open_folder(options, model);
  const std::string extension = lower_extension(source);
  if (extension == ".json") return open_coco(source, options, model);
  if (extension == ".yaml" || extension == ".yml") {
    fail("'{}' describes several splits: pass the folder or the list of images of one, such as images/val",
         source.string());
  }
  if (has_array_content(source) || extension == ".npy" || extension == ".npz") {
    return open_stacked_arrays(options, model);
  }
  if (has_image_content(source) || has_image_extension(source)) return open_single_image(options, model);
  return open_image_list(options, model);
}

}  // namespace planish
