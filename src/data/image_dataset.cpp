#include <atomic>
#include <unordered_map>

#include "base/error.h"
#include "base/parallel.h"
#include "data/classes.h"
#include "data/forms.h"
#include "data/image/preprocess.h"
#include "data/image_list.h"
#include "data/labels/beside.h"
#include "data/labels/coco.h"
#include "data/pieces.h"
#include "data/sampling.h"

namespace planish {
namespace {

struct FoundImages {
  std::vector<Path> paths;
  std::vector<Candidate> candidates;
  std::vector<int64_t> class_of_group;  // Empty without class labels.
  std::optional<CocoFile> coco;

  void add(Path path, int64_t group) {
    paths.push_back(std::move(path));
    candidates.push_back({group});
  }
};

class Images : public Pieces {
 public:
  Images(FoundImages found, const Preprocess& preprocess, const DataOptions& options, const Signature& model)
      : Pieces(options, model), inputs_(model.inputs), input_(image_input(model)), preprocess_(preprocess) {
    const std::vector<size_t> drawn = draw_samples(found.candidates, options);
    for (const size_t index : drawn) {
      paths_.push_back(found.paths[index]);
      if (!found.class_of_group.empty())
        labels_.push_back(found.class_of_group[found.candidates[index].group]);
    }
    extents_ = std::vector<std::atomic<Size>>(paths_.size());
    set_pieces(paths_.size(), batch());
    if (preprocess_.crop) check_fit(preprocess_.shape(*preprocess_.crop), 0);
    parallel_for(paths_.size(), [&](size_t piece, size_t) { check_image_format(paths_[piece]); });
    if (options.labels && labels_.empty()) {
      truth_ = found.coco ? coco_truth(*found.coco, drawn, options, model)
                          : truth_beside(found.paths, drawn, options, model);
    }
    if (found.coco && found.coco->path != options.source) add_file(found.coco->path);
    for (const ImageTruth& image : truth_.images) {
      if (!image.file.empty()) add_file(image.file);
    }
    for (Path& path : found.paths) {
      if (path != options.source) add_file(std::move(path));
    }
  }

  LabelKind label_kind() const override { return labels_.empty() ? truth_.kind : LabelKind::classes; }
  std::vector<int64_t> category_ids() const override { return truth_.category_ids; }

  std::vector<Annotation> annotations(size_t index) const override {
    std::vector<Annotation> annotations;
    if (truth_.images.empty()) return annotations;
    for (auto [piece, end] = pieces_of(index); piece < end; ++piece) {
      if (extents_[piece].load() == Size{}) decode(piece);
      const Size size = extents_[piece];
      annotations.push_back(annotate(truth_, piece, paths_[piece], preprocess_.frame({size[0], size[1]})));
    }
    return annotations;
  }

 private:
  using Size = std::array<uint16_t, 2>;  // Height and width, which Image::max_side keeps small.

  Image decode(size_t piece) const {
    Image image = read_image(paths_[piece]);
    extents_[piece] = Size{static_cast<uint16_t>(image.height()), static_cast<uint16_t>(image.width())};
    return image;
  }

  int64_t batch() const { return std::max<int64_t>(input_.type.dims->front().size, 1); }

  void check_fit(Shape shape, size_t piece) const {
    shape.front() = batch();
    check_shape(input_, shape, fmt::format("'{}', resized and cropped,", describe_piece(piece)));
  }

  Feed read_piece(size_t piece) const override {
    Image image = decode(piece);
    const Frame frame = preprocess_.frame(image.extent());
    Tensor tensor;
    try {
      tensor = to_tensor(std::move(image), preprocess_);
    } catch (const Error& error) {
      fail("cannot resize '{}': {}", describe_piece(piece), error.what());
    }
    if (!preprocess_.crop) check_fit(tensor.shape(), piece);
    Feed feed;
    for (const Port& input : inputs_)
      feed.push_back(input.name == input_.name ? tensor : pixel_mask(input, frame));
    return feed;
  }

  std::vector<int64_t> labels_of_piece(size_t piece) const override {
    if (labels_.empty()) return {};
    return {labels_[piece]};
  }

  std::string describe_piece(size_t piece) const override { return paths_[piece].string(); }

  Digest digest_piece(size_t piece) const override {
    Hasher hasher;
    hasher.add(preprocess_.digest()).add(read_file(paths_[piece]));
    if (!truth_.images.empty()) hasher.add(digest(truth_, piece));
    return hasher.digest();
  }

  std::vector<Port> inputs_;
  Port input_;
  Preprocess preprocess_;
  std::vector<Path> paths_;
  std::vector<int64_t> labels_;
  Truth truth_;
  mutable std::vector<std::atomic<Size>> extents_;  // Known once an image has been decoded.
};

std::vector<int64_t> classes_of_folders(const FolderContents& contents, const DataOptions& options,
                                        const Signature& model) {
  std::vector<Label> folders;
  folders.reserve(contents.subfolders.size());
  for (const std::string& name : contents.subfolders) {
    folders.push_back({name, fmt::format("folder '{}'", (options.source / name).string()), false});
  }
  const Path* loose = nullptr;
  for (const auto& [path, subfolder] : contents.images) {
    if (subfolder >= 0) folders[subfolder].used = true;
    if (subfolder < 0 && loose == nullptr) loose = &path;
  }
  if (std::ranges::none_of(folders, &Label::used)) return {};
  const Classes classes(model, options.classes);
  if (!classes.apply()) return {};
  if (loose != nullptr) {
    fail("'{}' has no label, as it lies beside the class folders: move it into one, or away",
         loose->string());
  }
  return classes.of_folders(folders);
}

}  // namespace

std::unique_ptr<Dataset> open_single_image(const DataOptions& options, const Signature& model) {
  FoundImages found;
  found.add(options.source, 0);
  return std::make_unique<Images>(std::move(found), choose_preprocess(options.preprocess, model), options,
                                  model);
}

std::unique_ptr<Dataset> open_image_folder(const FolderContents& contents, const DataOptions& options,
                                           const Signature& model) {
  const Preprocess preprocess = choose_preprocess(options.preprocess, model);
  FoundImages found;
  for (const auto& [path, subfolder] : contents.images) found.add(path, subfolder);
  if (label_kind_beside(found.paths) != LabelKind::none) {
    found = {};
    for (const auto& [path, subfolder] : contents.images) {
      if (!is_mask_file(path.lexically_relative(options.source), options.source)) found.add(path, 0);
    }
  } else if (options.labels)
    found.class_of_group = classes_of_folders(contents, options, model);
  return std::make_unique<Images>(std::move(found), preprocess, options, model);
}

std::unique_ptr<Dataset> open_coco(const Path& file, const DataOptions& options, const Signature& model) {
  const Preprocess preprocess = choose_preprocess(options.preprocess, model);
  FoundImages found{.coco = read_coco(file)};
  for (const CocoFile::Entry& image : found.coco->images) found.add(image.path, 0);
  return std::make_unique<Images>(std::move(found), preprocess, options, model);
}

std::unique_ptr<Dataset> open_image_list(const DataOptions& options, const Signature& model) {
  const std::string list = options.source.string();
  const std::vector<ListedImage> images = read_image_list(options.source, options.labels);
  const Preprocess preprocess = choose_preprocess(options.preprocess, model);
  FoundImages found;
  std::vector<Label> labels;
  std::unordered_map<std::string, int64_t> groups;
  for (const auto& [path, label, line] : images) {
    const auto [group, is_new] = groups.try_emplace(label, std::ssize(labels));
    if (is_new) labels.push_back({label, fmt::format("label '{}' in line {} of '{}'", label, line, list)});
    found.add(path, group->second);
  }
  const bool labelled = labels.size() > 1 || !labels.front().text.empty();
  if (options.labels && labelled) {
    const Classes classes(model, options.classes);
    const auto bare = std::ranges::find(images, "", &ListedImage::label);
    if (classes.apply() && bare != images.end()) {
      fail("line {} of '{}' has no label, while other lines have one", bare->line, list);
    }
    if (classes.apply()) found.class_of_group = classes.of_labels(labels);
  }
  return std::make_unique<Images>(std::move(found), preprocess, options, model);
}

}  // namespace planish
