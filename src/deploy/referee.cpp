#include "deploy/referee.h"

#include <cmath>

#include "deploy/evaluation.h"
#include "graph/io.h"

namespace planish {

Referee::Referee(const Runtime& runtime, const Model& reference, const Dataset& data, MetricOptions metric,
                 const Runtime* reference_runtime)
    : runtime_(runtime),
      reference_runtime_(reference_runtime ? *reference_runtime : runtime),
      reference_(reference),
      data_(data),
      options_(std::move(metric)) {}

Outputs Referee::reference_outputs(size_t index, const Feed& feed) {
  constexpr size_t most_kept_bytes = size_t{256} << 20;
  std::unique_lock lock(mutex_);
  if (const auto known = kept_.find(index); known != kept_.end()) return known->second;
  if (!session_) session_ = reference_runtime_.load(to_image(reference_), {.threads = 1});
  const auto session = session_;
  lock.unlock();

  Outputs outputs = run_sample(*session, data_, index, feed);
  Outputs copies;
  size_t bytes = 0;
  // An output holds on to its session's memory, and a copy does not.
  for (const Tensor& output : outputs) {
    Tensor& copy =
        copies.emplace_back(output.bytes().empty() ? output : Tensor::empty(output.dtype(), output.shape()));
    std::ranges::copy(output.bytes(), copy.mutable_bytes().begin());
    bytes += output.bytes().size();
  }
  lock.lock();
  if (kept_bytes_ + bytes <= most_kept_bytes) {
    kept_bytes_ += bytes;
    kept_[index] = std::move(copies);
  }
  return outputs;
}

std::unique_ptr<Tally> Referee::start_tally() {
  if (!metric_)
    metric_ = choose_metric(options_, reference_.signature(), data_, reference_outputs(0, data_.feed(0)));
  return metric_(data_);
}

void Referee::run(Session* build, Progress& progress, const std::vector<size_t>& feeds,
                  const Judging& judge) {
  const std::vector<size_t> indices = feeds.empty() ? feed_range(0, data_.size()) : feeds;
  const bool is_known = std::ranges::all_of(indices, [&](size_t index) { return kept_.contains(index); });
  if (!is_known && !session_) session_ = reference_runtime_.load(to_image(reference_), {.threads = 1});
  for_each_feed(
      data_, indices, {build, is_known ? nullptr : session_.get()}, [&](size_t position, const Feed& feed) {
        const size_t index = indices[position];
        const Outputs reference = reference_outputs(index, feed);
        judge(position, index, build ? run_sample(*build, data_, index, feed) : reference, reference);
        progress.advance();
      });
  session_.reset();
}

Assessment Referee::assess(Session* build, Progress& progress, const std::vector<size_t>& feeds) {
  const auto tally = start_tally();
  run(build, progress, feeds,
      [&](size_t /*position*/, size_t feed, const Outputs& found, const Outputs& reference) {
        tally->add(feed, found, &reference);
      });
  return tally->assess();
}

double Referee::typical_loss(const Model& build, Progress& progress, const std::vector<size_t>& feeds) {
  constexpr double power = 0.25;
  std::vector<std::unique_ptr<Tally>> tallies(feeds.size());
  std::ranges::generate(tallies, [&] { return start_tally(); });
  run(runtime_.load(to_image(build), {.threads = 1}).get(), progress, feeds,
      [&](size_t position, size_t feed, const Outputs& found, const Outputs& reference) {
        tallies[position]->add(feed, found, &reference);
      });
  double sum = 0;
  for (const auto& tally : tallies) sum += std::pow(tally->assess().loss, power);
  return std::pow(sum / static_cast<double>(feeds.size()), 1 / power);
}

Assessment Referee::assess(const Model& build, Progress& progress, const std::vector<size_t>& feeds) {
  return assess(runtime_.load(to_image(build), {.threads = 1}).get(), progress, feeds);
}

Assessment Referee::assess_reference(Progress& progress) { return assess(nullptr, progress, {}); }

}  // namespace planish
