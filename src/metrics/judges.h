#pragma once

#include <mutex>

#include "metrics/metric.h"

namespace planish {

/// The part of a tally that is a metric's own. The rest compares the outputs number by number.
class Judge {
 public:
  virtual ~Judge() = default;

  /// As Tally::add.
  virtual void add(size_t feed, const Outputs& found, const Outputs* reference) = 0;
  /// Gets the assessment by distance, and puts in what this metric knows better.
  virtual void assess(Assessment& assessment) const = 0;
};

using MakeJudge = std::function<std::unique_ptr<Judge>(const Dataset& data)>;

/// A record for each sample, put in from any thread and read in the data's order.
template <typename Record>
class Records {
 public:
  void put(size_t feed, std::vector<Record> records) {
    const std::scoped_lock lock(mutex_);
    by_feed_[feed] = std::move(records);
  }

  std::vector<Record> all() const {
    const std::scoped_lock lock(mutex_);
    std::vector<Record> all;
    for (const auto& [feed, records] : by_feed_) all.insert(all.end(), records.begin(), records.end());
    return all;
  }

 private:
  mutable std::mutex mutex_;
  std::map<size_t, std::vector<Record>> by_feed_;
};

/// The output that holds one row of class scores for each sample.
std::optional<size_t> find_class_scores(const Signature& model, const Dataset& data, const Outputs& sample);
MakeJudge judge_classes(size_t output);

/// Empty if the outputs are not plainly a detector's. With `required`, that is an error.
MakeJudge judge_detections(const std::string& layout, bool required, const Signature& model,
                           const Dataset& data, const Outputs& sample);

/// Empty if the outputs are not plainly a segmenter's. With `required`, that is an error.
MakeJudge judge_masks(const std::string& layout, bool required, const Signature& model, const Dataset& data,
                      const Outputs& sample);

/// The axis of the channels, 1 or 3, of the model's first input that looks like a batch of images.
std::optional<size_t> image_channel_axis(const Signature& model);

MakeJudge judge_by_function(const ScoreFunction& score);

}  // namespace planish
