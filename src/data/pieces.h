#pragma once

#include "data/dataset.h"

namespace planish {

/// Data that comes in pieces: images, rows of arrays, or files. A subclass reads one piece, and this class
/// groups them into feeds.
class Pieces : public Dataset {
 public:
  size_t size() const final { return (count_ + per_feed_ - 1) / per_feed_; }
  Feed feed(size_t index) const final;
  size_t sample_count(size_t index) const final;
  std::vector<int64_t> labels(size_t index) const final;
  int64_t listed_classes() const final;
  std::string describe(size_t index) const final;
  Digest fingerprint() const final;
  std::vector<Path> files() const final { return files_; }

 protected:
  Pieces(const DataOptions& options, Signature model);

  /// `per_feed` pieces are joined along the first axis; inputs of rank 0 come from the first of them.
  void set_pieces(size_t count, size_t per_feed);
  void add_file(Path path) { files_.push_back(std::move(path)); }

  virtual Feed read_piece(size_t piece) const = 0;
  virtual size_t samples_in_piece(size_t /*piece*/) const { return 1; }
  virtual std::vector<int64_t> labels_of_piece(size_t piece) const = 0;
  virtual std::string describe_piece(size_t piece) const = 0;
  /// Covers what read_piece returns; by default, by reading it.
  virtual Digest digest_piece(size_t piece) const;

  /// The first piece of a feed, and the one after its last.
  std::pair<size_t, size_t> pieces_of(size_t index) const;

 private:
  size_t count_ = 0;
  size_t per_feed_ = 1;
  Signature model_;
  Path classes_;
  std::vector<Path> files_;
};

/// Throws unless `input` takes a tensor of this shape. `source` names the file, with its quotes.
void check_shape(const Port& input, const Shape& shape, std::string_view source);

/// Throws the error of check_shape.
[[noreturn]] void fail_for_shape(const Port& input, const Shape& shape, std::string_view source);

}  // namespace planish
