#include "data/sampling.h"

#include <gmock/gmock.h>

#include <map>

#include "base/error.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::Pair;

std::map<int64_t, int> count_groups(const std::vector<Candidate>& candidates, size_t limit, uint64_t seed) {
  std::map<int64_t, int> counts;
  for (const size_t index : draw_samples(candidates, limit, seed)) ++counts[candidates[index].group];
  return counts;
}

TEST(Sampling, SpreadsEvenlyUntilAClassRunsOut) {
  std::vector<Candidate> candidates(100, {0});
  candidates.insert(candidates.end(), 20, {1});
  candidates.insert(candidates.end(), 2, {2});
  for (uint64_t seed = 0; seed < 20; ++seed) {
    EXPECT_THAT(count_groups(candidates, 12, seed), ElementsAre(Pair(0, 5), Pair(1, 5), Pair(2, 2)));
  }
}

TEST(Sampling, DoesNotFavourLargeClasses) {
  std::vector<Candidate> candidates(99, {0});
  candidates.push_back({1});
  int small = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) small += count_groups(candidates, 1, seed)[1];
  EXPECT_NEAR(small, 100, 30);
}

TEST(Sampling, IsASeededDrawThatGrowsWithTheLimit) {
  const std::vector<Candidate> candidates(1000);
  const std::vector<size_t> drawn = draw_samples(candidates, 4, 0);
  EXPECT_THAT(drawn, ElementsAre(87, 404, 452, 723));  // A change here changes every stored calibration.
  EXPECT_NE(drawn, draw_samples(candidates, 4, 1));
  EXPECT_THAT(draw_samples(candidates, 9, 0), testing::IsSupersetOf(drawn));
  EXPECT_EQ(draw_samples(candidates, 5000, 0), draw_samples(candidates, 0, 0));
}

TEST(Sampling, SkippingSplitsTheDrawIntoDisjointParts) {
  for (const size_t batch : {1, 7, 200}) {
    std::vector<Candidate> candidates(300);
    for (int64_t index = 0; index < 300; ++index) candidates[index] = {index % 10, batch};
    std::vector<size_t> all;
    for (const auto& [skip, limit] : {std::pair{0, 128}, {128, 86}, {214, 0}})
      std::ranges::copy(draw_samples(candidates, limit, 3, skip), std::back_inserter(all));
    EXPECT_THAT(all, testing::UnorderedElementsAreArray(draw_samples(candidates, 0, 0)));
  }
  EXPECT_THROW(draw_samples(std::vector<Candidate>(5), {.skip = 5}), Error);
}

TEST(Sampling, CountsTheSamplesOfBatches) {
  const std::vector<Candidate> batches(10, {0, 8});
  EXPECT_EQ(draw_samples(batches, 20, 0).size(), 2);
  EXPECT_EQ(draw_samples(batches, 3, 0).size(), 1);
}

}  // namespace
}  // namespace planish
