#include "runtime/timing.h"

#include <chrono>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace planish {
namespace {

constexpr double block_ms = 100;
constexpr double longest_seconds = 24 * 60 * 60;

struct Record {
  std::vector<double> times_ms;
  double total_ms = 0;
};

double time_run(Session& session, const Feed& feed, const Progress& progress) {
  progress.throw_if_cancelled();
  const auto start = std::chrono::steady_clock::now();
  session.run(feed);
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Latency latency_of(std::vector<double> times, const Conditions& conditions) {
  std::ranges::sort(times);
  const size_t runs = times.size();
  const double mean = std::reduce(times.begin(), times.end()) / static_cast<double>(runs);
  const double median = (times[(runs - 1) / 2] + times[runs / 2]) / 2;
  const auto percentile = [&](size_t percent) { return times[(runs * percent + 99) / 100 - 1]; };
  return {
      .mean_ms = mean,
      .median_ms = median,
      .p90_ms = percentile(90),
      .p99_ms = percentile(99),
      .throughput_qps = 1000 / mean,
      .runs = runs,
      .spread = (percentile(75) - percentile(25)) / median,
      .conditions = conditions,
  };
}

double trimmed_mean(std::vector<int64_t> times) {
  std::ranges::sort(times);
  const auto kept = std::span(times).subspan(times.size() / 4, times.size() - times.size() / 4 * 2);
  return static_cast<double>(std::reduce(kept.begin(), kept.end())) / static_cast<double>(kept.size());
}

std::vector<std::string> doubts(const Latency& latency) {
  constexpr double widest_quiet_spread = 0.1;
  std::vector<std::string> found;
  if (latency.spread > widest_quiet_spread) {
    found.push_back(
        fmt::format("the timing is noisy: the middle half of the runs spans {:.0f}% of the median",
                    100 * latency.spread));
  }
  if (latency.is_mean_only) found.emplace_back("the tool gives no median, so the mean stands in for it");
  if (latency.conditions.throttled) found.emplace_back("the processors were throttled during the timing");
  return found;
}

std::vector<Latency> time_sessions(std::span<Session* const> sessions, const Feed& feed,
                                   const TimingOptions& options, Progress& progress) {
  if (std::isnan(options.seconds) || options.seconds < 0 || options.seconds > longest_seconds) {
    fail<UsageError>("the time to measure must be 0 to {} seconds, found {}", longest_seconds,
                     options.seconds);
  }
  const size_t min_runs = std::max<size_t>(options.min_runs, 1);
  const double total_ms = options.seconds * 1000;
  const size_t rounds =
      std::max(static_cast<size_t>(std::ceil(total_ms / block_ms)), std::min<size_t>(min_runs, 5));
  progress.begin("Timing", (rounds + 1) * sessions.size());
  for (Session* session : sessions) {
    for (size_t run = 0; run < options.warmup_runs; ++run) time_run(*session, feed, progress);
    progress.advance();
  }

  const ConditionWatch watch;
  std::vector<Record> records(sessions.size());
  for (size_t round = 1; round <= rounds; ++round) {
    const double due_ms = total_ms * static_cast<double>(round) / static_cast<double>(rounds);
    const size_t due_runs = (min_runs * round + rounds - 1) / rounds;
    for (size_t index = 0; index < sessions.size(); ++index) {
      Record& record = records[index];
      bool displaced = sessions.size() > 1;
      while ((record.total_ms < due_ms && record.times_ms.size() < options.max_runs) ||
             record.times_ms.size() < due_runs) {
        const double time_ms = time_run(*sessions[index], feed, progress);
        // A block's first run refills the caches. Beside a run as long as a block, that is nothing.
        if (std::exchange(displaced, false) && time_ms < block_ms) continue;
        record.times_ms.push_back(time_ms);
        record.total_ms += time_ms;
      }
      progress.advance();
    }
  }

  const Conditions conditions = watch.conditions();
  std::vector<Latency> latencies;
  latencies.reserve(records.size());
  for (Record& record : records) latencies.push_back(latency_of(std::move(record.times_ms), conditions));
  return latencies;
}

}  // namespace planish
