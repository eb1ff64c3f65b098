#include <cmath>
#include <numeric>

#include "metrics/fixture.h"

namespace planish {
namespace {

using Logits = std::vector<float>;

struct Classifier {
  int64_t classes = 20;
  size_t samples = 100;
  float noise = 0;
  int64_t label_shift = 0;
  std::function<void(Logits&)> finish = [](Logits&) {};
  std::function<void(Logits&)> damage = [](Logits&) {};

  // The labels are drawn from its own probabilities, so it is as right as it is sure.
  Assessment assess() const {
    std::mt19937 random(samples);
    std::normal_distribution<float> normal;
    Runs runs;
    for (size_t sample = 0; sample < samples; ++sample) {
      Logits wanted(classes);
      Logits found(classes);
      Logits odds(classes);
      for (int64_t label = 0; label < classes; ++label) {
        wanted[label] = 7 * normal(random);
        found[label] = wanted[label] + noise * normal(random);
        odds[label] = std::exp(wanted[label]);
      }
      const int64_t label = std::discrete_distribution<int64_t>(odds.begin(), odds.end())(random);
      damage(found);
      finish(wanted);
      finish(found);
      runs.add(Tensor::from({1, classes}, wanted), Tensor::from({1, classes}, found),
               {(label + label_shift) % classes});
    }
    return runs.assess();
  }
};

void softmax(Logits& scores) {
  for (float& score : scores) score = std::exp(score);
  const float sum = std::reduce(scores.begin(), scores.end());
  for (float& score : scores) score /= sum;
}

TEST(Top1, AHundredSamplesEstimateWhatTakesThousandsToMeasure) {
  const double measured =
      Classifier{.samples = 20'000, .noise = 0.6F}.assess().drop.value_or(Interval{}).value;
  EXPECT_GT(measured, 1);
  EXPECT_NEAR(Classifier{.noise = 0.6F}.assess().estimated_drop.value, 1.3 * measured, 0.6 * measured);
  EXPECT_EQ(Classifier{}.assess().estimated_drop.high, 0);
}

TEST(Top1, TheLossIsThePowerOfTheErrorInTheMargins) {
  EXPECT_NEAR(Classifier{.noise = 0.1F}.assess().loss, 0.02, 0.004);
  const auto shift = [](Logits& logits) { std::ranges::for_each(logits, [](float& logit) { logit += 3; }); };
  EXPECT_NEAR(Classifier{.damage = shift}.assess().loss, 0, 1e-9);
}

TEST(Top1, TheFormOfTheScoresDoesNotMatter) {
  const double plain = Classifier{.noise = 0.5F}.assess().estimated_drop.value;
  const auto shrink = [](Logits& logits) {
    std::ranges::for_each(logits, [](float& logit) { logit /= 100; });
  };
  EXPECT_NEAR((Classifier{.noise = 0.5F, .finish = shrink}.assess().estimated_drop.value), plain, 1e-3);
  EXPECT_NEAR((Classifier{.noise = 0.5F, .finish = softmax}.assess().estimated_drop.value), plain, 1e-3);
}

TEST(Top1, ARuinedBuildCannotLookGood) {
  EXPECT_GT(Classifier{.damage = [](Logits& logits) { std::ranges::fill(logits, 0); }}
                .assess()
                .estimated_drop.value,
            60);
  // A class that was never near the top takes every sample.
  const auto hijack = [](Logits& logits) { *std::ranges::min_element(logits) = 99; };
  EXPECT_GT(Classifier{.damage = hijack}.assess().estimated_drop.value, 60);
}

TEST(Top1, DoubtsLabelsNearChanceGivenEnoughSamples) {
  for (const int64_t classes : {2, 1000}) {
    EXPECT_EQ(Classifier{.classes = classes}.assess().implausible, "");
    EXPECT_THAT((Classifier{.classes = classes, .label_shift = 1}.assess().implausible),
                testing::HasSubstr("labels"));
  }
  EXPECT_EQ((Classifier{.samples = 3, .label_shift = 1}.assess().implausible), "");
}

TEST(Top1, NeedsARowOfScores) {
  Runs runs;
  runs.add(Tensor::zeros(DType::float32, {1, 3, 4}), Tensor::zeros(DType::float32, {1, 3, 4}));
  EXPECT_THAT([&] { runs.assess({"top1"}); }, fails_with("one score for each class"));
  EXPECT_THAT([&] { runs.assess({"f1"}); }, fails_with("'f1' is not one of"));
}

}  // namespace
}  // namespace planish
