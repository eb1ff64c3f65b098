#pragma once

#include "data/dataset.h"

namespace planish {

/// Some feeds of a data set, which outlives this, without their labels.
class Subset : public Dataset {
 public:
  Subset(const Dataset& whole, std::vector<size_t> feeds) : whole_(whole), feeds_(std::move(feeds)) {}

  size_t size() const override { return feeds_.size(); }
  Feed feed(size_t index) const override { return whole_.feed(feeds_[index]); }
  size_t sample_count(size_t index) const override { return whole_.sample_count(feeds_[index]); }
  std::vector<int64_t> labels(size_t /*index*/) const override { return {}; }
  std::string describe(size_t index) const override { return whole_.describe(feeds_[index]); }
  Digest fingerprint() const override {
    return Hasher().add(whole_.fingerprint()).add(std::as_bytes(std::span(feeds_))).digest();
  }
  std::vector<Path> files() const override { return whole_.files(); }

 private:
  const Dataset& whole_;
  std::vector<size_t> feeds_;
};

}  // namespace planish
