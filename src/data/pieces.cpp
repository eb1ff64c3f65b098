#include "data/pieces.h"

#include "base/error.h"
#include "base/parallel.h"
#include "data/classes.h"

namespace planish {

Pieces::Pieces(const DataOptions& options, Signature model)
    : model_(std::move(model)), classes_(options.classes) {
  std::error_code error;
  if (!std::filesystem::is_directory(options.source, error)) add_file(options.source);
  if (!options.classes.empty()) add_file(options.classes);
}

void Pieces::set_pieces(size_t count, size_t per_feed) {
  count_ = count;
  per_feed_ = per_feed;
}

std::pair<size_t, size_t> Pieces::pieces_of(size_t index) const {
  if (index >= size()) fail("there is no feed {}: the data has {}", index, size());
  return {index * per_feed_, std::min((index + 1) * per_feed_, count_)};
}

Feed Pieces::feed(size_t index) const {
  const auto [begin, end] = pieces_of(index);
  std::vector<Feed> pieces;
  for (size_t piece = begin; piece < end; ++piece) pieces.push_back(read_piece(piece));
  Feed feed = pieces.front();
  for (size_t input = 0; input < feed.size(); ++input) {
    if (feed[input].rank() == 0) continue;
    std::vector<Tensor> parts;
    parts.reserve(per_feed_);
    for (size_t slot = 0; slot < per_feed_; ++slot) {
      parts.push_back(pieces[slot % pieces.size()][input]);
      if (parts.back().shape() != parts.front().shape()) {
        fail("'{}' gives shape {} and '{}' gives {}, but the model takes them in one batch: pass --crop",
             describe_piece(begin), to_string(parts.front().shape()), describe_piece(begin + slot),
             to_string(parts.back().shape()));
      }
    }
    feed[input] = concatenate(parts);
  }
  return feed;
}

size_t Pieces::sample_count(size_t index) const {
  const auto [begin, end] = pieces_of(index);
  size_t count = 0;
  for (size_t piece = begin; piece < end; ++piece) count += samples_in_piece(piece);
  return count;
}

std::vector<int64_t> Pieces::labels(size_t index) const {
  const auto [begin, end] = pieces_of(index);
  std::vector<int64_t> labels;
  for (size_t piece = begin; piece < end; ++piece) {
    std::ranges::copy(labels_of_piece(piece), std::back_inserter(labels));
  }
  return labels;
}

int64_t Pieces::listed_classes() const { return Classes(model_, classes_, Classes::Of::parts).listed(); }

std::string Pieces::describe(size_t index) const {
  const auto [begin, end] = pieces_of(index);
  if (end - begin == 1) return describe_piece(begin);
  return fmt::format("{} and {} more", describe_piece(begin), end - begin - 1);
}

Digest Pieces::digest_piece(size_t piece) const {
  Hasher hasher;
  for (const Tensor& tensor : read_piece(piece)) hasher.add(tensor);
  return hasher.digest();
}

Digest Pieces::fingerprint() const {
  std::vector<Digest> digests(count_);
  parallel_for(count_, [&](size_t piece, size_t) {
    const std::vector<int64_t> labels = labels_of_piece(piece);
    digests[piece] = Hasher().add(digest_piece(piece)).add(std::as_bytes(std::span(labels))).digest();
  });
  return Hasher().add(static_cast<int64_t>(per_feed_)).add(std::as_bytes(std::span(digests))).digest();
}

void check_shape(const Port& input, const Shape& shape, std::string_view source) {
  if (!input.type.admits(shape)) fail_for_shape(input, shape, source);
}

void fail_for_shape(const Port& input, const Shape& shape, std::string_view source) {
  std::string_view hint;
  if (shape.size() == 4 && input.type.dims && input.type.dims->size() == 4) {
    const int64_t batch = std::max<int64_t>(input.type.dims->front().size, 1);
    if (shape[3] <= 4 && input.type.admits({batch, shape[3], shape[1], shape[2]})) {
      hint = ": it looks like NHWC, so transpose it to NCHW";
    } else if (shape[1] <= 4 && input.type.admits({batch, shape[2], shape[3], shape[1]})) {
      hint = ": it looks like NCHW, so transpose it to NHWC";
    }
  }
  fail("{} has shape {}, but input '{}' takes {}{}", source, to_string(shape), input.name,
       input.type.dims ? to_string(*input.type.dims) : "an array with a batch axis", hint);
}

}  // namespace planish
