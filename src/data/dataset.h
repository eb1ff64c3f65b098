#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/hash.h"
#include "base/signature.h"
#include "data/annotations.h"

namespace planish {

/// How images become tensors, as far as the user said. What is left out comes from the model's metadata.
struct PreprocessOptions {
  std::string preset;             ///< "imagenet", "yolo", "yolox", or empty.
  std::optional<int64_t> resize;  ///< The shorter side, before the centre crop.
  std::vector<int64_t> crop;      ///< One size, or height and width. The model's input by default.
  std::string interpolation;      ///< "bilinear", "bicubic", "nearest", or empty.
  std::vector<double>
      mean;  ///< One value or one per channel, in the model's order, for pixels scaled to `pixel_range`.
  std::vector<double> std;
  std::string
      fit;  ///< How an image gets the crop's size: "crop", "stretch", "letterbox", "letterbox-corner".
  std::optional<int64_t> pad;  ///< The grey level around an image that is smaller than the crop.
  std::optional<bool> bgr;
  std::optional<int64_t> pixel_range;  ///< The value of white before the mean and std apply: 1 or 255.
};

struct DataOptions {
  Path source;  ///< Any form of DATA; see docs/data.md.
  PreprocessOptions preprocess;
  Path classes;  ///< The model's class names, one a line; overrides its metadata.
  /// False, as for calibration, reports no labels, so those that the model does not know pass.
  bool labels = true;
  /// Keeps at most this many samples, drawn evenly across the classes by `seed`. 0 keeps all.
  size_t limit = 0;
  uint64_t seed = 0;
  /// Passes over the first samples of that draw: those that a `limit` of this number keeps.
  size_t skip = 0;
};

/// Samples that are ready for a model. They are read on demand, from any number of threads.
class Dataset {
 public:
  virtual ~Dataset() = default;

  /// The number of feeds; never 0.
  virtual size_t size() const = 0;

  /// Fits the signature that the data was opened for, in type and shape.
  virtual Feed feed(size_t index) const = 0;

  /// The samples in a feed. That is 1 unless the model's batch size is fixed, when the last feed is filled
  /// up with repeats that do not count here, or a folder of feeds holds whole batches.
  virtual size_t sample_count(size_t index) const = 0;

  /// The class index of each sample in a feed; empty if the data has no labels.
  virtual std::vector<int64_t> labels(size_t index) const = 0;

  virtual LabelKind label_kind() const { return labels(0).empty() ? LabelKind::none : LabelKind::classes; }
  bool has_labels() const { return label_kind() != LabelKind::none; }

  /// One for each sample in a feed, if the labels are boxes or masks.
  virtual std::vector<Annotation> annotations(size_t /*index*/) const { return {}; }

  /// Where objects are labelled with the ids of a COCO file, for want of the model's class names: all the
  /// file's ids, ascending.
  virtual std::vector<int64_t> category_ids() const { return {}; }

  /// How many classes the model's metadata or the file of classes lists; 0 without a list.
  virtual int64_t listed_classes() const { return 0; }

  /// Names a feed for messages: "val/cat/1.jpg", or "x.npy[17]".
  virtual std::string describe(size_t index) const = 0;

  /// Covers the contents and the choice of the samples, and their preprocessing. Reads them, in parallel.
  virtual Digest fingerprint() const = 0;

  /// Every file that the data is read from, so that no output replaces one.
  virtual std::vector<Path> files() const = 0;
};

/// Finds the samples, and checks all that can be checked without decoding them.
std::unique_ptr<Dataset> open_dataset(const DataOptions& options, const Signature& model);

}  // namespace planish
