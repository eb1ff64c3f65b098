#include "runtime/timing.h"

#include <chrono>
#include <thread>

#include "runtime/models.h"
#include "runtime/processor.h"
#include "support/errors.h"

namespace planish {
namespace {

std::unique_ptr<Session> calling(const std::function<void()>& action) {
  return load("g (float[1] x) => (float y) { y = planish.runtime.Observe<slot = 0>(x) }",
              {.observer = [action](const auto&...) { action(); }});
}

TEST(Timing, AlternatesSessionsInBlocks) {
  std::string order;
  const auto sleeper = [&](char name, int milliseconds) {
    return calling([&order, name, milliseconds] {
      order += name;
      std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    });
  };
  const auto quick = sleeper('q', 1);
  const auto slow = sleeper('s', 20);
  Progress progress;
  const auto latencies = time_sessions(std::array{quick.get(), slow.get()}, {filled({1}, 0)},
                                       {.seconds = 0, .min_runs = 10, .warmup_runs = 1}, progress);
  EXPECT_THAT(order, testing::MatchesRegex("qs(q{2,3}s{2,3}){5}"));
  EXPECT_LT(latencies[0].median_ms, latencies[1].median_ms);
  EXPECT_GE(latencies[1].median_ms, 20);
  EXPECT_GE(latencies[1].p99_ms, latencies[1].mean_ms);
  EXPECT_DOUBLE_EQ(latencies[1].throughput_qps * latencies[1].mean_ms, 1000);
  EXPECT_EQ(latencies[1].runs, 10);
}

TEST(Timing, FillsTheTimeAskedFor) {
  const auto session = calling([] {});
  Progress progress;
  const auto time_for = [&](double seconds) {
    return time_sessions(std::array{session.get()}, {filled({1}, 0)}, {.seconds = seconds}, progress).front();
  };
  const Latency latency = time_for(0.05);
  EXPECT_GE(latency.mean_ms * static_cast<double>(latency.runs), 49.9);
  EXPECT_THROW(time_for(-1), UsageError);
}

TEST(Timing, StopsWhenCancelled) {
  Progress progress;
  int runs = 0;
  const auto session = calling([&] {
    if (++runs == 10) progress.cancel();
  });
  EXPECT_THROW(time_sessions(std::array{session.get()}, {filled({1}, 0)}, {}, progress), Cancelled);
  EXPECT_EQ(runs, 10);
}

TEST(Processor, ParsesItsOwnNames) {
  using enum Processor;
  for (const Processor processor : {any, x86_avx2, x86_vnni, arm}) {
    EXPECT_EQ(parse_processor(to_string(processor)), processor);
  }
  EXPECT_THAT([] { parse_processor("z80"); }, fails_with("'z80'", "any, x86-avx2, x86-vnni, arm"));
  EXPECT_NE(this_machine().processor, "");
}

TEST(Processor, PredictsWhetherTheRuntimeSaturates) {
  const auto session = load("g (uint8[4,4] a, int8[4,4] b) => (int32[4,4] y) { y = MatMulInteger(a, b) }");
  const auto sums =
      session->run({filled({4, 4}, 255).cast(DType::uint8), filled({4, 4}, 127).cast(DType::int8)});
  EXPECT_EQ(sums[0].values<int32_t>()[0] != 4 * 255 * 127, this_processor() == Processor::x86_avx2);
}

}  // namespace
}  // namespace planish
