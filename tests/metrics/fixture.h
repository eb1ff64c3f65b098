#pragma once

#include <gmock/gmock.h>

#include <random>

#include "metrics/metric.h"
#include "support/errors.h"

namespace planish {

/// Pairs of outputs, which stand for the data that gave them.
class Runs : public Dataset {
 public:
  void add(const Tensor& wanted, const Tensor& found, std::vector<int64_t> labels = {}) {
    runs_.push_back({{wanted}, {found}, std::move(labels)});
  }

  Assessment assess(const MetricOptions& options = {}) const {
    const auto tally = choose_metric(options, {.outputs = {{"y"}}}, *this, runs_[0].wanted)(*this);
    for (size_t feed = size(); feed-- > 0;) tally->add(feed, runs_[feed].found, &runs_[feed].wanted);
    return tally->assess();
  }
  double estimate(const MetricOptions& options = {}) const { return assess(options).estimated_drop.value; }

  size_t size() const override { return runs_.size(); }
  Feed feed(size_t /*index*/) const override { return {}; }
  size_t sample_count(size_t /*index*/) const override { return 1; }
  std::vector<int64_t> labels(size_t index) const override { return runs_[index].labels; }
  std::string describe(size_t index) const override { return "run " + std::to_string(index); }
  Digest fingerprint() const override { return {}; }
  std::vector<Path> files() const override { return {}; }

 private:
  struct Run {
    Outputs wanted;
    Outputs found;
    std::vector<int64_t> labels;
  };

  std::vector<Run> runs_;
};

/// `values` gives the reference's and the build's element at an index, from two standard normal numbers.
template <typename Values>
Runs make_runs(size_t count, const Shape& shape, const Values& values) {
  std::mt19937 random(count);
  std::normal_distribution<float> normal;
  Runs runs;
  for (size_t run = 0; run < count; ++run) {
    std::vector<float> wanted(element_count(shape));
    std::vector<float> found(wanted.size());
    for (size_t index = 0; index < wanted.size(); ++index) {
      const float signal = normal(random);
      std::tie(wanted[index], found[index]) = values(index, signal, normal(random));
    }
    runs.add(Tensor::from(shape, wanted), Tensor::from(shape, found));
  }
  return runs;
}

}  // namespace planish
