#include "quant/ranges.h"

#include <gmock/gmock.h>

#include <cmath>

#include "quant/encoding.h"

namespace planish {
namespace {

using enum RangeMethod;
constexpr std::array methods{minmax, percentile, entropy, mse};

// The distribution with this quantile function, without sampling noise.
std::vector<float> quantiles(const std::function<double(double)>& quantile) {
  constexpr int count = 100'000;
  std::vector<float> values(count);
  for (int index = 0; index < count; ++index)
    values[index] = static_cast<float>(quantile((index + 0.5) / count));
  return values;
}

std::vector<float> uniform(double low, double high) {
  return quantiles([=](double p) { return std::lerp(low, high, p); });
}

std::vector<float> laplace() {
  return quantiles([](double p) { return p < 0.5 ? std::log(2 * p) : -std::log(2 - 2 * p); });
}

Range range_of(const std::vector<float>& values, const RangeOptions& options, int repeats = 1) {
  Histogram histogram;
  for (int repeat = 0; repeat < repeats; ++repeat) EXPECT_TRUE(histogram.add(values));
  return choose_range(histogram.statistics(), options);
}

auto is_near(float low, float high, float tolerance) {
  return testing::FieldsAre(testing::FloatNear(low, tolerance), testing::FloatNear(high, tolerance));
}

double squared_error(const std::vector<float>& values, const Range& range) {
  const Encoding encoding = Encoding::covering(range);
  double sum = 0;
  for (const float value : values)
    sum +=
        std::pow(value - encoding.scale * static_cast<double>(encoding.code(value) - encoding.zero_point), 2);
  return sum;
}

TEST(Ranges, ACrowdedNegativeSideOfOneOrTwoStepsIsNotRoundedOneWay) {
  // As after SiLU: most values lie near -0.25, and a few outliers set the step.
  for (int reach = 25; reach < 60; ++reach) {
    std::vector<float> values =
        quantiles([=](double p) { return p < 0.8 ? -0.28 + p * p / 4 : reach * std::pow(5 * p - 4, 60); });
    const Encoding encoding = Encoding::covering(range_of(values, {mse}));
    double error = 0;
    for (const float value : values)
      error += encoding.scale * static_cast<double>(encoding.code(value) - encoding.zero_point) - value;
    EXPECT_LT(std::abs(error) / static_cast<double>(values.size()), 0.015) << reach;
  }
}

TEST(Ranges, EveryMethodKeepsAUniformDistributionWhole) {
  for (const RangeMethod method : methods) {
    SCOPED_TRACE(to_string(method));
    EXPECT_THAT(range_of(uniform(-4, 1), {method}), is_near(-4, 1, 0.05));
    EXPECT_THAT(range_of(uniform(2, 3), {method}), is_near(0, 3, 0.05));
    EXPECT_THAT(range_of(uniform(-3, -2), {method}), is_near(-3, 0, 0.05));
    EXPECT_THAT(range_of(uniform(-1, 4), {.method = method, .symmetric = true}), is_near(-4, 4, 0.05));
    EXPECT_THAT(range_of(uniform(0, 4), {.method = method, .symmetric = true}), is_near(0, 4, 0.05));
  }
}

TEST(Ranges, EveryMethodKeepsAFewDistinctValues) {
  for (const RangeMethod method : methods) {
    SCOPED_TRACE(to_string(method));
    EXPECT_EQ(range_of({0, 0}, {method}), Range{});
    EXPECT_THAT(range_of({5}, {method}, 16), is_near(0, 5, 0.01));
    EXPECT_THAT(range_of(quantiles([](double p) { return p < 0.9 ? 1 : 8; }), {method}), is_near(0, 8, 0.01));
    // So few values leave the method of least squares in doubt about the next.
    const Range sparse = range_of(quantiles([](double p) { return p < 0.99999 ? 0 : 2; }), {method});
    EXPECT_THAT(sparse, is_near(0, method == mse ? 4 : 2, 0.03));
  }
}

TEST(Ranges, MinMaxIsExact) {
  EXPECT_EQ(range_of({0.3F, -1.234F, 77.7F}, {minmax}), (Range{-1.234F, 77.7F}));
}

TEST(Ranges, PercentileCutsEachTailAtItsQuantile) {
  const float quantile = -std::log(2 * 0.001F);
  EXPECT_THAT(range_of(laplace(), {percentile, 99.9}), is_near(-quantile, quantile, quantile * 0.008F));
  EXPECT_EQ(range_of(laplace(), {percentile, 100}), range_of(laplace(), {minmax}));
}

TEST(Ranges, MseIsAsGoodAsAnExhaustiveSearch) {
  const auto rectified = quantiles([](double p) { return p < 0.5 ? 0 : -std::log(2 - 2 * p); });
  for (const auto& values : {laplace(), rectified}) {
    const Range full = range_of(values, {minmax});
    double least = INFINITY;
    for (int share = 12; share <= 20; ++share) {
      const float factor = static_cast<float>(share) / 20;
      least = std::min(least, squared_error(values, {full.low * factor, full.high * factor}));
    }
    EXPECT_LT(squared_error(values, range_of(values, {mse}, 200)), 1.01 * least);
  }
  EXPECT_LT(squared_error(laplace(), range_of(laplace(), {mse}, 200)),
            0.95 * squared_error(laplace(), range_of(laplace(), {minmax})));
}

TEST(Ranges, EntropyAndPercentileDropAFarOutlier) {
  std::vector<float> values = laplace();
  values.push_back(80);
  EXPECT_THAT(range_of(values, {entropy}), is_near(-10.5, 10.5, 1.5));
  EXPECT_THAT(range_of(values, {percentile}), is_near(-10.5, 11.5, 0.2));
}

TEST(Encoding, CoversItsRangeWithZeroOnACode) {
  EXPECT_EQ(Encoding::covering({0, 255}), (Encoding{1, 0}));
  EXPECT_EQ(Encoding::covering({100, 510}), (Encoding{2, 0}));
  EXPECT_EQ(Encoding::covering({-255, -3}), (Encoding{1, 255}));
  EXPECT_EQ(Encoding::covering({-55.2F, 199.8F}), (Encoding{1, 55}));
  EXPECT_EQ(Encoding::covering({-127, 127}), (Encoding{1, 128}));
  EXPECT_EQ((Encoding{2, 55}.range()), (Range{-110, 400}));
}

TEST(Encoding, HasAUsableScaleForAnyRange) {
  constexpr float most = std::numeric_limits<float>::max();
  for (const Range range : {Range{}, Range{0, 1e-44F}, Range{-1e-30F, 1e-30F}, Range{-most, most / 2}}) {
    const Encoding encoding = Encoding::covering(range);
    EXPECT_TRUE(std::isnormal(encoding.scale * encoding.scale) || encoding.scale > 1);
    EXPECT_TRUE(std::isfinite(encoding.scale));
    EXPECT_EQ(encoding.code(0), encoding.zero_point);
  }
}

TEST(Encoding, RoundsBeforeItAddsAndSaturates) {
  const Encoding encoding{1, 1};
  EXPECT_EQ(encoding.code(0.5F), 1);
  EXPECT_EQ(encoding.code(1.5F), 3);
  EXPECT_EQ(encoding.code(-INFINITY), 0);
  EXPECT_EQ(encoding.code(1e9F), 255);
}

TEST(Encoding, EnforcesOnlyBoundsAtOrPastItsEnds) {
  EXPECT_TRUE(Encoding::covering({0, 6}).enforces({0, 6}));
  EXPECT_TRUE(Encoding::covering({0, 5}).enforces({0, INFINITY}));
  EXPECT_FALSE(Encoding::covering({0, 7}).enforces({0, 6}));
  EXPECT_FALSE(Encoding::covering({-6, 6}).enforces({0, INFINITY}));
}

TEST(Mse, LeavesRoomPastFewValuesButNotPastBounds) {
  Histogram few;
  EXPECT_TRUE(few.add(std::vector<float>{0.1F, 0.4F, 0.5F, 0.9F, 1}));
  EXPECT_GT(choose_range(few.statistics(), {}).high, 1.5);
  EXPECT_THAT(choose_range(few.statistics(), {}, {0, 1}), is_near(0, 1, 0));
}

TEST(Encodings, OfFewerBitsUseFewerCodes) {
  EXPECT_EQ(Encoding::covering({-1, 2}, 4), (Encoding{0.2F, 5, 0, 15}));
  EXPECT_EQ(Encoding::covering({0, 7}, 4, true), (Encoding{1, 128, 120, 135}));
  EXPECT_EQ(Encoding::covering({0, 7}, 4, true).code(-100), 120);
  EXPECT_LT(range_of(laplace(), {.bits = 4}).high, range_of(laplace(), {}).high * 0.7);
}

}  // namespace
}  // namespace planish
