#include <fmt/ranges.h>

#include <cmath>
#include <mutex>

#include "base/error.h"
#include "base/parallel.h"
#include "data/arrays/array_file.h"
#include "data/classes.h"
#include "data/forms.h"
#include "data/pieces.h"
#include "data/sampling.h"

namespace planish {
namespace {

void check_dtype(const Port& input, const StoredArray& array) {
  const DType from = array.dtype();
  const DType to = input.type.dtype;
  if (from == to) return;
  const std::string mismatch = fmt::format("{} holds {}, but input '{}' takes {}", array.source(),
                                           to_string(from), input.name, to_string(to));
  if (!is_numeric(from) || !is_numeric(to)) fail("{}", mismatch);
  // Narrow integers are raw pixels or sound, which a float model rarely takes as they are.
  if (is_float(to) && is_integer(from) && bit_width(from) <= 16) {
    fail("{}: scale the values as the model expects, and save them as {}", mismatch, to_string(to));
  }
}

// Floats may be rounded; no other value may change.
Tensor convert(const Tensor& stored, const Port& input, std::string_view source) {
  const DType dtype = input.type.dtype;
  if (stored.dtype() == dtype) return stored;
  Tensor converted = stored.cast(dtype);
  const std::vector<double> before = stored.to_doubles();
  const std::vector<double> after = converted.to_doubles();
  for (size_t index = 0; index < before.size(); ++index) {
    if (is_float(dtype) ? std::isinf(after[index]) != std::isinf(before[index])
                        : after[index] != before[index]) {
      fail("{} holds {}, which does not fit the {} of input '{}'", source, before[index], to_string(dtype),
           input.name);
    }
  }
  return converted;
}

std::optional<size_t> find_name(const ArrayFile& file, std::string_view name) {
  const auto found = std::ranges::find(file.names(), name);
  return found == file.names().end() ? std::nullopt : std::optional<size_t>(found - file.names().begin());
}

std::optional<size_t> find_labels(const ArrayFile& file, const std::vector<Port>& inputs) {
  if (std::ranges::count(inputs, "labels", &Port::name) > 0) return std::nullopt;
  return find_name(file, "labels");
}

std::vector<StoredArray> open_inputs(const ArrayFile& file, const std::vector<Port>& inputs) {
  const std::optional<size_t> labels = find_labels(file, inputs);
  const bool only_one = inputs.size() == 1 && file.names().size() == (labels ? 2 : 1);
  std::vector<StoredArray> arrays;
  for (const Port& input : inputs) {
    const std::optional<size_t> index = only_one ? (labels == 0 ? 1 : 0) : find_name(file, input.name);
    if (!index && file.names().front().empty()) {
      fail("'{}' holds one array, but the model has {} inputs: use a .npz file keyed by their names",
           file.path().string(), inputs.size());
    }
    if (!index) {
      fail("'{}' has no array for input '{}'; it has: {}", file.path().string(), input.name,
           fmt::join(file.names(), ", "));
    }
    arrays.push_back(file.open(*index));
    check_dtype(input, arrays.back());
  }
  return arrays;
}

// Reads the `labels` arrays: to check and report them, or else only to spread a draw across them.
class LabelReader {
 public:
  LabelReader(const DataOptions& options, const Signature& model) : options_(options), model_(model) {}

  std::vector<int64_t> read(const ArrayFile& file, size_t samples) {
    const std::optional<size_t> index = find_labels(file, model_.inputs);
    if (!index) return {};
    if (options_.labels) std::call_once(once_, [&] { classes_.emplace(model_, options_.classes); });
    if (reports()) return read_indices(file.open(*index), samples);
    if (options_.limit == 0 && options_.skip == 0) return {};
    try {
      return read_indices(file.open(*index), samples);
    } catch (const Error&) {
      return {};
    }
  }

  /// After `read`: whether the labels are the model's classes, and wanted.
  bool reports() const { return classes_ && classes_->apply(); }

 private:
  std::vector<int64_t> read_indices(const StoredArray& array, size_t samples) const {
    if (element_count(array.shape()) != samples || !is_numeric(array.dtype())) {
      fail("{} is {} {}, but it needs one class index for each of the {} samples", array.source(),
           to_string(array.dtype()), to_string(array.shape()), samples);
    }
    const Tensor stored = array.read_all();
    for (const double label : stored.to_doubles()) {
      if (label != std::floor(label)) fail("{} holds {}, which is not a class index", array.source(), label);
    }
    std::vector<int64_t> labels = stored.to_int64s();
    if (reports() && !labels.empty()) {
      for (const int64_t label : {std::ranges::min(labels), std::ranges::max(labels)}) {
        classes_->check_index(label, fmt::format("label {} of {}", label, array.source()));
      }
    }
    return labels;
  }

  const DataOptions& options_;
  const Signature& model_;
  std::once_flag once_;
  std::optional<Classes> classes_;
};

// The batch size of a feed, by its first input that has axes.
size_t samples_in(const std::vector<Shape>& shapes) {
  const auto batched = std::ranges::find_if_not(shapes, &Shape::empty);
  return batched == shapes.end() ? 1 : batched->front();
}

class StackedArrays : public Pieces {
 public:
  StackedArrays(const DataOptions& options, const Signature& model)
      : Pieces(options, model), path_(options.source), inputs_(model.inputs) {
    const ArrayFile file(path_);
    arrays_ = open_inputs(file, inputs_);
    const size_t rows = count_rows();
    const int64_t batch = batch_size();
    std::vector<Shape> shapes;
    for (size_t input = 0; input < inputs_.size(); ++input) {
      shapes.push_back(piece_shape(input));
      Shape shape = shapes.back();
      if (holds_samples(input)) shape.front() = batch;
      if (!inputs_[input].type.admits(shape) || (batch > 1 && holds_feeds(input))) {
        fail_for_shape(inputs_[input], arrays_[input].shape(), arrays_[input].source());
      }
    }
    samples_per_row_ = samples_in(shapes);
    if (rows * samples_per_row_ == 0) fail("'{}' holds no samples", path_.string());

    LabelReader label_reader(options, model);
    labels_ = label_reader.read(file, rows * samples_per_row_);
    std::vector<Candidate> candidates(rows, {0, samples_per_row_});
    for (size_t row = 0; row < rows && !labels_.empty(); ++row) {
      candidates[row].group = labels_[row * samples_per_row_];
    }
    if (!label_reader.reports()) labels_.clear();
    rows_ = std::make_shared<std::vector<size_t>>(draw_samples(candidates, options));
    for (StoredArray& array : arrays_) {
      if (!array.shape().empty()) array.keep_rows(rows_);
      scalars_.push_back(array.shape().empty() ? array.read_all() : Tensor());
    }
    set_pieces(rows_->size(), batch);
  }

 private:
  // An array with one more axis than its input is a stack of whole feeds, as numpy.stack makes it.
  bool holds_feeds(size_t input) const {
    const std::optional<Dims>& dims = inputs_[input].type.dims;
    return dims && arrays_[input].shape().size() == dims->size() + 1;
  }

  bool holds_samples(size_t input) const { return !arrays_[input].shape().empty() && !holds_feeds(input); }

  Shape piece_shape(size_t input) const {
    Shape shape = arrays_[input].shape();
    if (holds_samples(input)) shape.front() = 1;
    if (holds_feeds(input)) shape.erase(shape.begin());
    return shape;
  }

  int64_t batch_size() const {
    for (size_t input = 0; input < inputs_.size(); ++input) {
      const std::optional<Dims>& dims = inputs_[input].type.dims;
      if (holds_samples(input) && dims && !dims->empty() && dims->front().size > 0) return dims->front().size;
    }
    return 1;
  }

  size_t count_rows() const {
    const StoredArray* first = nullptr;
    for (const StoredArray& array : arrays_) {
      if (array.shape().empty()) continue;
      if (first == nullptr) first = &array;
      if (array.shape().front() != first->shape().front()) {
        fail(
            "{} has shape {} and {} has {}, so they are not stacked alike: put each feed in a .npz file of "
            "its "
            "own, and pass their folder",
            first->source(), to_string(first->shape()), array.source(), to_string(array.shape()));
      }
    }
    if (first == nullptr) return 1;
    if (first->shape().front() > max_rows) {
      fail("{} has {} rows, past the limit of {}", first->source(), first->shape().front(), max_rows);
    }
    return first->shape().front();
  }

  Feed read_piece(size_t piece) const override {
    Feed feed;
    for (size_t input = 0; input < inputs_.size(); ++input) {
      const StoredArray& array = arrays_[input];
      const Tensor stored = array.shape().empty() ? scalars_[input] : array.read_kept_row(piece);
      feed.push_back(convert(stored, inputs_[input], array.source()).reshaped(piece_shape(input)));
    }
    return feed;
  }

  size_t samples_in_piece(size_t /*piece*/) const override { return samples_per_row_; }

  std::vector<int64_t> labels_of_piece(size_t piece) const override {
    if (labels_.empty()) return {};
    const auto labels = std::span(labels_).subspan((*rows_)[piece] * samples_per_row_, samples_per_row_);
    return {labels.begin(), labels.end()};
  }

  std::string describe_piece(size_t piece) const override {
    return fmt::format("{}[{}]", path_.string(), (*rows_)[piece]);
  }

  static constexpr int64_t max_rows = 50'000'000;

  Path path_;
  std::vector<Port> inputs_;
  std::vector<StoredArray> arrays_;
  std::vector<Tensor> scalars_;  // For the arrays without axes, which every feed shares.
  std::shared_ptr<const std::vector<size_t>> rows_;
  size_t samples_per_row_ = 1;
  std::vector<int64_t> labels_;
};

class FeedFiles : public Pieces {
 public:
  FeedFiles(const std::vector<Path>& paths, const DataOptions& options, const Signature& model)
      : Pieces(options, model), inputs_(model.inputs) {
    LabelReader label_reader(options, model);
    std::vector<Entry> entries(paths.size());
    parallel_for(paths.size(), [&](size_t index, size_t) {
      const ArrayFile file(paths[index]);
      std::vector<Shape> shapes;
      for (const StoredArray& array : open_checked(file)) shapes.push_back(array.shape());
      const size_t samples = samples_in(shapes);
      if (samples == 0) fail("'{}' holds no samples", paths[index].string());
      entries[index] = {paths[index], samples, label_reader.read(file, samples)};
    });

    std::vector<Candidate> candidates;
    for (const Entry& entry : entries) {
      if (label_reader.reports() && entry.labels.empty() != entries.front().labels.empty()) {
        fail("only one of '{}' and '{}' has a 'labels' array", paths.front().string(), entry.path.string());
      }
      candidates.push_back({entry.labels.empty() ? 0 : entry.labels.front(), entry.samples});
      add_file(entry.path);
    }
    for (const size_t index : draw_samples(candidates, options)) {
      entries_.push_back(std::move(entries[index]));
      if (!label_reader.reports()) entries_.back().labels.clear();
    }
    set_pieces(entries_.size(), 1);
  }

 private:
  struct Entry {
    Path path;
    size_t samples = 0;
    std::vector<int64_t> labels;
  };

  std::vector<StoredArray> open_checked(const ArrayFile& file) const {
    std::vector<StoredArray> arrays = open_inputs(file, inputs_);
    for (size_t input = 0; input < inputs_.size(); ++input) {
      check_shape(inputs_[input], arrays[input].shape(), arrays[input].source());
    }
    return arrays;
  }

  Feed read_piece(size_t piece) const override {
    Feed feed;
    for (const StoredArray& array : open_checked(ArrayFile(entries_[piece].path))) {
      feed.push_back(convert(array.read_all(), inputs_[feed.size()], array.source()));
    }
    return feed;
  }

  size_t samples_in_piece(size_t piece) const override { return entries_[piece].samples; }
  std::vector<int64_t> labels_of_piece(size_t piece) const override { return entries_[piece].labels; }
  std::string describe_piece(size_t piece) const override { return entries_[piece].path.string(); }

  std::vector<Port> inputs_;
  std::vector<Entry> entries_;
};

}  // namespace

std::unique_ptr<Dataset> open_stacked_arrays(const DataOptions& options, const Signature& model) {
  return std::make_unique<StackedArrays>(options, model);
}

std::unique_ptr<Dataset> open_feed_files(const std::vector<Path>& files, const DataOptions& options,
                                         const Signature& model) {
  return std::make_unique<FeedFiles>(files, options, model);
}

}  // namespace planish
