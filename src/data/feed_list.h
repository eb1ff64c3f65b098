#pragma once

#include <fmt/format.h>

#include "data/dataset.h"

namespace planish {

/// Feeds that are in memory, without labels. Each counts as one sample.
class FeedList : public Dataset {
 public:
  explicit FeedList(std::vector<Feed> feeds) : feeds_(std::move(feeds)) {}

  size_t size() const override { return feeds_.size(); }
  Feed feed(size_t index) const override { return feeds_[index]; }
  size_t sample_count(size_t /*index*/) const override { return 1; }
  std::vector<int64_t> labels(size_t /*index*/) const override { return {}; }
  std::string describe(size_t index) const override { return fmt::format("calibration sample {}", index); }
  std::vector<Path> files() const override { return {}; }
  Digest fingerprint() const override {
    Hasher hasher;
    for (const Feed& feed : feeds_) {
      for (const Tensor& tensor : feed) hasher.add(to_string(tensor.shape())).add(tensor.bytes());
    }
    return hasher.digest();
  }

 private:
  std::vector<Feed> feeds_;
};

}  // namespace planish
