#include "quant/calibrate.h"

#include "data/fixture.h"
#include "support/models.h"

namespace planish {
namespace {

// Four images of the grey levels 10, 20, 30 and 40, for a model that scales them twice.
class Calibrate : public DataTest {
 protected:
  Calibrate() {
    for (const int level : {10, 20, 30, 40}) put(fmt::format("{}.bmp", level), grey_bmp(level));
  }

  Calibration calibrated(const std::vector<std::string>& names = {"a", "y"}) const {
    Values tensors;
    for (const std::string& name : names) tensors.push_back(values_by_name(network).at(name));
    Progress progress;
    return calibrate(onnxruntime(), network, tensors, *open(), cache, progress);
  }

  /// Calibrates, and expects the model to run although the cache holds the statistics from before `change`.
  Range range_after(const std::function<void()>& change) const {
    calibrated();
    EXPECT_TRUE(calibrated().cached);
    change();
    const Calibration calibration = calibrated();
    EXPECT_FALSE(calibration.cached);
    return calibration.statistics.at("y").extremes;
  }

  Path cache = folder.path() / "cache";
  Model network =
      normalized(R"(g (float[N,3,4,4] x) => (float[N,3,4,4] y) <float first = {2}, float second = {-3}> {
    a = Mul(x, first)  y = Mul(a, second) })");
};

auto spans(float low, float high) {
  return testing::FieldsAre(testing::FloatEq(low), testing::FloatEq(high));
}

TEST_F(Calibrate, SeesEveryValueOfInputsAndResults) {
  const StatisticsTable statistics = calibrated({"y", "x", "a"}).statistics;
  EXPECT_THAT(statistics.at("x").extremes, spans(10, 40));
  EXPECT_THAT(statistics.at("a").extremes, spans(20, 80));
  EXPECT_THAT(statistics.at("y").extremes, spans(-240, -60));
  EXPECT_EQ(statistics.at("y").count(), 4 * 3 * 4 * 4);
}

TEST_F(Calibrate, TheCacheGivesBackWhatWasMeasured) {
  const Calibration measured = calibrated();
  const Calibration remembered = calibrated();
  EXPECT_FALSE(measured.cached);
  EXPECT_TRUE(remembered.cached);
  EXPECT_EQ(remembered.statistics, measured.statistics);
  EXPECT_FALSE(calibrated({"x"}).cached);
  EXPECT_TRUE(calibrated({"x", "y"}).cached);
}

TEST_F(Calibrate, OtherWeightsMiss) {
  EXPECT_THAT(range_after([&] { set_constant(network, "first", Tensor::scalar(1.0F)); }), spans(-120, -30));
}

TEST_F(Calibrate, WeightsAfterATensorDoNotConcernIt) {
  calibrated();
  set_constant(network, "second", Tensor::scalar(1.0F));
  EXPECT_TRUE(calibrated({"a"}).cached);
}

TEST_F(Calibrate, OtherContentsOfTheSameNameSizeAndTimeMiss) {
  const auto repaint = [&] {
    const auto time = last_write_time(options.source / "40.bmp");
    last_write_time(put("40.bmp", grey_bmp(50)), time);
  };
  EXPECT_THAT(range_after(repaint), spans(-300, -60));
}

TEST_F(Calibrate, OtherPreprocessingMisses) {
  EXPECT_THAT(range_after([&] { options.preprocess.std = {2.0 / 255}; }), spans(-120, -30));
}

TEST_F(Calibrate, AnotherChoiceOfSamplesMisses) {
  const Range one = range_after([&] { options.limit = 1; });
  EXPECT_EQ(one.low, one.high);
  const auto draw_another = [&] {
    const std::string drawn = open()->describe(0);
    while (open()->describe(0) == drawn) ++options.seed;
  };
  EXPECT_NE(range_after(draw_another), one);
}

TEST_F(Calibrate, ADamagedFileIsMeasuredAgainAndReplaced) {
  const Calibration measured = calibrated();
  const Path file = *std::filesystem::directory_iterator(cache);
  const std::string whole = read_file(file);
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string& damaged :
       {std::string(), whole.substr(0, 30), whole.substr(0, whole.size() - 1), flipped}) {
    write_file(file, damaged);
    const Calibration again = calibrated();
    EXPECT_FALSE(again.cached);
    EXPECT_EQ(again.statistics, measured.statistics);
    EXPECT_EQ(read_file(file), whole);
  }
}

TEST_F(Calibrate, ACacheThatCannotBeWrittenDoesNoHarm) {
  write_file(cache, "a file, not a folder");
  EXPECT_THAT(calibrated().statistics.at("a").extremes, spans(20, 80));
}

TEST_F(Calibrate, NamesTheFirstSampleAndTensorThatOverflow) {
  set_constant(network, "first", Tensor::scalar(1.5e37F));
  set_constant(network, "second", Tensor::scalar(1.0F));
  EXPECT_THAT([&] { calibrated(); }, fails_with("30.bmp", "tensor 'a'", "infinity"));
  EXPECT_FALSE(exists(cache));
}

}  // namespace
}  // namespace planish
