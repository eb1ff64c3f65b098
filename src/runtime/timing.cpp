#include "runtime/timing.h"

#include <chrono>
#include <cmath>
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

Latency summarize(Record record) {
  std::vector<double>& times = record.times_ms;
  std::ranges::sort(times);
  const size_t runs = times.size();
  const double mean = record.total_ms / static_cast<double>(runs);
  return {
      .mean_ms = mean,
      .median_ms = (times[(runs - 1) / 2] + times[runs / 2]) / 2,
      .p99_ms = times[(runs * 99 + 99) / 100 - 1],
      .throughput_qps = 1000 / mean,
      .runs = runs,
  };
}

}  // namespace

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

  std::vector<Record> records(sessions.size());
  for (size_t round = 1; round <= rounds; ++round) {
    const double due_ms = total_ms * static_cast<double>(round) / static_cast<double>(rounds);
    const size_t due_runs = (min_runs * round + rounds - 1) / rounds;
    for (size_t index = 0; index < sessions.size(); ++index) {
      Record& record = records[index];
      bool displaced = sessions.size() > 1;
      while (record.total_ms < due_ms || record.times_ms.size() < due_runs) {
        const double time_ms = time_run(*sessions[index], feed, progress);
        // A block's first run refills the caches. Beside a run as long as a block, that is nothing.
        if (std::exchange(displaced, false) && time_ms < block_ms) continue;
        record.times_ms.push_back(time_ms);
        record.total_ms += time_ms;
      }
      progress.advance();
    }
  }

  std::vector<Latency> latencies;
  latencies.reserve(records.size());
  for (Record& record : records) latencies.push_back(summarize(std::move(record)));
  return latencies;
}

}  // namespace planish
