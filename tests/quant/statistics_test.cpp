#include "quant/statistics.h"

#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <random>

#include "base/parallel.h"
#include "quant/vector_math.h"

namespace planish {
namespace {

// Both signs, many sizes, both zeros and subnormals.
std::vector<float> mixed_values(size_t size) {
  std::mt19937 random(size);
  std::vector<float> values(size);
  for (float& value : values) {
    constexpr std::array factors{0.0F, 1e-42F, 1e-3F, 1.0F, 1.0F, 1e30F};
    value = std::normal_distribution<float>()(random) * factors.at(random() % factors.size());
  }
  return values;
}

Statistics counted_one_by_one(const std::vector<float>& values) {
  const auto [low, high] = std::ranges::minmax(values);
  Statistics statistics{{low, high}, static_cast<uint64_t>(std::ranges::count(values, 0.0F))};
  std::vector<float> sorted = values;
  std::erase(sorted, 0.0F);
  std::ranges::sort(sorted);
  for (const float value : sorted) {
    const auto key = static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
    if (statistics.bins.empty() || statistics.bins.back().key != key) statistics.bins.push_back({key, 0});
    ++statistics.bins.back().count;
  }
  return statistics;
}

class OnEveryTarget : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static constexpr auto sizes = std::to_array<size_t>({1, 2, 3, 7, 15, 16, 17, 63, 1023, 1024, 1025, 5001});
};

INSTANTIATE_TEST_SUITE_P(Highway, OnEveryTarget, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()));

TEST_P(OnEveryTarget, HistogramEqualsAScalarCount) {
  for (const size_t size : sizes) {
    const std::vector<float> values = mixed_values(size);
    Histogram histogram;
    ASSERT_TRUE(histogram.add(values));
    EXPECT_EQ(histogram.statistics(), counted_one_by_one(values)) << size;
  }
}

TEST_P(OnEveryTarget, HistogramFindsAValueThatIsNotFiniteAnywhere) {
  for (const float bad : {NAN, -NAN, INFINITY, -INFINITY}) {
    for (size_t position = 0; position < 35; ++position) {
      std::vector<float> values(35, std::numeric_limits<float>::max());
      values[position] = bad;
      EXPECT_FALSE(Histogram().add(values)) << bad << " at " << position;
    }
  }
}

TEST_P(OnEveryTarget, WideningEqualsMinimumAndMaximum) {
  for (const size_t size : sizes) {
    const std::vector<float> values = mixed_values(size);
    Range range{INFINITY, -INFINITY};
    widen(values, range.low, range.high);
    EXPECT_EQ(range, counted_one_by_one(values).extremes);

    std::vector<float> lows(size, -1);
    std::vector<float> highs(size, 0.5F);
    widen_each(values, lows.data(), highs.data());
    for (size_t index = 0; index < size; ++index) {
      ASSERT_EQ(lows[index], std::min(values[index], -1.0F));
      ASSERT_EQ(highs[index], std::max(values[index], 0.5F));
    }
  }
}

TEST_P(OnEveryTarget, RoundsHalvesToEvenBeforeTheZeroPointAndLimits) {
  for (const size_t size : sizes) {
    std::vector<float> values;
    std::vector<int8_t> expected;
    for (size_t index = 0; index < size; ++index) {
      values.push_back((static_cast<float>((index + 290) % 600) - 300) / 8);
      expected.push_back(
          static_cast<int8_t>(std::clamp(std::nearbyint(values.back() * 2) + 3, -64.0F, 64.0F)));
    }
    expected.push_back(99);
    std::vector<int8_t> shared(size + 1, 99);
    std::vector<int8_t> each(size + 1, 99);
    round_to_codes(values, 0.5F, 3, 64, shared.data());
    round_to_codes(values, std::vector(size, 0.5F).data(), 3, 64, each.data());
    EXPECT_EQ(shared, expected);
    EXPECT_EQ(each, expected);
  }
}

TEST(Histogram, DoesNotDependOnOrderPiecesOrThreads) {
  const std::vector<float> values = mixed_values(size_t{97} * 1031);
  Histogram histogram;
  parallel_for(97, [&](size_t piece, size_t /*worker*/) {
    EXPECT_TRUE(histogram.add(std::span(values).subspan(piece * 13 % 97 * 1031, 1031)));
  });
  EXPECT_EQ(histogram.statistics(), counted_one_by_one(values));
  EXPECT_EQ(histogram.statistics().count(), values.size());
}

TEST(Histogram, OfNothingIsEmpty) {
  Histogram histogram;
  EXPECT_TRUE(histogram.add({}));
  EXPECT_EQ(histogram.statistics(), Statistics{});
}

TEST(Bin, HoldsItsValuesWithinOnePercent) {
  for (const float value : {-300.0F, -1.0F, 1e-9F, 0.999F, 3e38F}) {
    const auto [low, high] = counted_one_by_one({value}).bins[0].edges();
    EXPECT_LE(low, value);
    EXPECT_GE(high, value);
    EXPECT_LT(high - low, 0.008 * std::abs(value));
  }
}

}  // namespace
}  // namespace planish
