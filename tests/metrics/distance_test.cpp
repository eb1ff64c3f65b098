#include <cmath>

#include "metrics/fixture.h"

namespace planish {
namespace {

auto noisy(float size) {
  return [size](size_t, float signal, float noise) { return std::pair(signal, signal + size * noise); };
}

TEST(Distance, IsThePercentageOfVarianceInTheWorstChannel) {
  EXPECT_EQ(make_runs(20, {1, 64}, noisy(0)).estimate(), 0);
  const Assessment assessment = make_runs(200, {1, 64}, noisy(0.05F)).assess();
  EXPECT_EQ(assessment.metric, "distance");
  EXPECT_NEAR(assessment.loss, 0.25, 0.03);
  EXPECT_NEAR(assessment.estimated_drop.value, 0.33, 0.07);
  EXPECT_NEAR(assessment.outputs.at(0).snr_db, 26, 0.3);
  EXPECT_LT(make_runs(1, {1, 64}, noisy(0.01F)).estimate(), 1);
}

TEST(Distance, SeesScoresBesidePixelCoordinates) {
  for (const size_t channels : {5, 6, 56}) {
    for (const bool last : {false, true}) {
      const auto width = static_cast<int64_t>(channels);
      const auto head = [&](float kept) {
        return make_runs(
            4, last ? Shape{1, 100, width} : Shape{1, width, 10, 10}, [&](size_t index, float signal, float) {
              const bool score = (last ? index % channels : index / 100) == 4;
              const float value = score ? 1 / (1 + std::exp(5 - 3 * signal)) : 640 / (1 + std::exp(signal));
              return std::pair(value, score ? kept * value : value + 0.5F);
            });
      };
      EXPECT_GT(head(0).estimate(), 90);
      EXPECT_GT(head(0).assess().outputs[0].snr_db, 40);
      EXPECT_LT(head(0).assess().outputs[0].worst_channel_snr_db, 1);
      EXPECT_LT(head(0.99F).estimate(), 1);
    }
  }
}

TEST(Distance, APointIsFortyDecibelsInAPicture) {
  const Runs runs = make_runs(8, {1, 3, 32, 32}, [](size_t, float signal, float noise) {
    const float value = std::clamp(0.5F + signal / 4, 0.0F, 1.0F);
    return std::pair(value, value + noise / 100);
  });
  EXPECT_NEAR(runs.estimate(), 1, 0.1);
}

TEST(Distance, DeadChannelsDoNotDecide) {
  for (const int64_t channels : {6, 64}) {
    const Runs runs = make_runs(100, {1, channels}, [](size_t index, float signal, float noise) {
      const float value = index == 0 ? 0 : index == 1 ? 3 : index == 2 ? 1e-6F * signal : signal;
      return std::pair(value, value + 0.02F * noise);
    });
    EXPECT_LT(runs.estimate(), 0.5);
  }
}

TEST(Distance, NotANumberIsTheWorstResultUnlessTheReferenceHasIt) {
  Runs runs = make_runs(50, {1, 2}, noisy(0));
  runs.add(Tensor::from<float>({1, 2}, {NAN, -INFINITY}), Tensor::from<float>({1, 2}, {NAN, -INFINITY}));
  EXPECT_EQ(runs.estimate(), 0);
  runs.add(Tensor::from<float>({1, 2}, {0, 1}), Tensor::from<float>({1, 2}, {0, NAN}));
  for (const char* name : {"distance", "top1"}) {
    EXPECT_EQ(runs.estimate({name}), 100);
    EXPECT_EQ(runs.assess({name}).loss, broken_loss);
  }
}

TEST(Distance, CountsUnequalIdsAndShapes) {
  Runs ids;
  ids.add(Tensor::vector<int64_t>({1000, 2000, 3000, 4000}),
          Tensor::vector<int64_t>({1000, 2000, 3000, 4001}));
  EXPECT_EQ(ids.estimate(), 25);
  Runs lists;
  for (const int64_t length : {0, 3, 5})
    lists.add(Tensor::zeros(DType::float32, {1, length, 2}), Tensor::zeros(DType::float32, {1, length, 2}));
  EXPECT_EQ(lists.estimate(), 0);
  lists.add(Tensor::zeros(DType::float32, {1, 4, 2}), Tensor::zeros(DType::float32, {1, 1, 2}));
  EXPECT_EQ(lists.estimate(), 25);
}

TEST(ScoreFunction, GivesThePairedDrop) {
  const Runs runs = make_runs(400, {1}, [](size_t, float signal, float noise) {
    return std::pair(80 + 9 * signal, 78 + 9 * signal + noise);
  });
  const auto first = [](const Dataset&, size_t, const Outputs& outputs) {
    return outputs[0].to_doubles()[0];
  };
  const Assessment assessment = runs.assess({"psnr", first});
  EXPECT_EQ(assessment.metric, "psnr");
  EXPECT_NEAR(assessment.score.value_or(0), 78, 1.5);
  EXPECT_NEAR(assessment.estimated_drop.value, 2, 0.2);
  EXPECT_NEAR(assessment.estimated_drop.high - assessment.estimated_drop.low, 0.2, 0.03);
  EXPECT_THAT([&] { runs.assess({"", [](auto&&...) { return NAN; }}); }, fails_with("nan", "run 399"));
}

}  // namespace
}  // namespace planish
