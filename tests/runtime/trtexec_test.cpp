#include <gmock/gmock.h>

#include <numeric>

#include "runtime/tensorrt/console.h"
#include "runtime/tensorrt/exports.h"
#include "runtime/timing.h"
#include "support/errors.h"

namespace planish::tensorrt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Published output of real runs, which is not part of the project.
class RealTrtexec : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder_)) GTEST_SKIP() << "needs " << folder_;
  }
  std::string text(const char* name) const { return read_file(folder_ / name); }

 private:
  Path folder_ = Path(PLANISH_SHARED) / "tool-output/trtexec";
};

TEST_F(RealTrtexec, Times) {
  const auto times = read_times(text("times-8.x-resnet50-fp32.json"), Clock::compute);
  EXPECT_EQ(times.size(), 263);
  EXPECT_EQ(times[0], 13.0181);
  EXPECT_EQ(latency_of(times, {}).median_ms, 12.1682);
}

TEST_F(RealTrtexec, Profiles) {
  const Profile resnet = read_profile(text("profile-8.x-resnet18-int8-residual.json"));
  EXPECT_EQ(resnet.runs, 1);
  const auto layers = join(resnet, read_layer_info(text("layers-8.x-resnet18-int8-residual.json")));
  EXPECT_EQ(layers.size(), 26);
  EXPECT_EQ(std::ranges::count(layers, true, &Layer::is_opaque), 0);
  const Layer slowest = std::ranges::max(layers, {}, &Layer::mean_ms);
  EXPECT_EQ(std::tie(slowest.name, slowest.mean_ms, slowest.converts),
            std::tuple("QuantizeLinear_2", 0.095232, true));

  const Profile detr = read_profile(text("profile-2025-detr.json"));
  EXPECT_EQ(detr.runs, 641);
  EXPECT_EQ(detr.layers.size(), 840);
  EXPECT_EQ(std::ranges::count(detr.layers, 0, &Layer::mean_ms), 340);
  const auto add = [](double sum, const Layer& layer) { return sum + layer.mean_ms; };
  EXPECT_NEAR(std::accumulate(detr.layers.begin(), detr.layers.end(), 0.0, add), 4.1616, 5e-5);
}

// Layers, reformats, convolutions, and those of them that write INT8.
std::array<size_t, 4> census(const LayerInfo& info) {
  std::array<size_t, 4> counts{info.entries.size()};
  for (const auto& [layer, writes_integers] : info.entries) {
    const bool convolves = layer.op.find("Conv") != std::string::npos;
    counts[1] += layer.converts;
    counts[2] += convolves;
    counts[3] += convolves && writes_integers;
    EXPECT_TRUE(!convolves || !writes_integers || layer.integer) << layer.name;
  }
  return counts;
}

TEST_F(RealTrtexec, LayerInfo) {
  EXPECT_THAT(census(read_layer_info(text("layers-8.x-resnet18-int8-residual.json"))),
              ElementsAre(26, 3, 21, 19));
  EXPECT_THAT(census(read_layer_info(text("layers-8.x-resnet18-int8-naive.json"))),
              ElementsAre(37, 12, 21, 8));
  const LayerInfo names = read_layer_info(text("layers-8.6-names-only.json"));
  EXPECT_THAT(census(names), ElementsAre(15, 5, 0, 0));
  EXPECT_THAT(names.bindings, ElementsAre("tensor-0", "tensor-15"));
  const LayerInfo detailed = read_layer_info(text("layers-10.16-detailed.json"));
  EXPECT_EQ(detailed.entries.size(), 9);
  EXPECT_EQ(
      std::ranges::count_if(detailed.entries, [](const auto& entry) { return entry.layer.op == "kgen"; }), 4);
  EXPECT_THAT(detailed.entries[0].layer.nodes, ElementsAre("node_conv2d", "node_relu"));
  EXPECT_THAT(detailed.bindings, ElementsAre("x", "y", "z"));
}

TEST_F(RealTrtexec, FailedLogs) {
  const Console silent(text("log-8.2-failed-stdout-only.log"));
  EXPECT_EQ(std::tuple(silent.passed(), silent.version(), silent.first_error()),
            std::tuple(false, "8.2.3", ""));
  const Console parse(text("log-10.16-failed-parse.log"));
  EXPECT_EQ(std::tuple(parse.passed(), parse.version()), std::tuple(false, "10.16.0"));
  EXPECT_THAT(parse.first_error(),
              testing::StartsWith("AddScalar node 'CustomOpModel-N-0-AddScalar' (number 0): "));
  EXPECT_THAT(parse.first_error(), HasSubstr("Plugin not found"));
}

TEST_F(RealTrtexec, LogsOfRuns) {
  const Console verbose(text("log-8.4-run-verbose.log"));
  EXPECT_EQ(verbose.version(), "8.4.1");
  EXPECT_EQ(verbose.number("Throughput: "), 6207.5);
  EXPECT_EQ(verbose.statistic("GPU Compute Time", "median"), 0.15564);
  EXPECT_EQ(verbose.statistic("GPU Compute Time", "percentile(99%)"), 0.382935);
  EXPECT_EQ(verbose.statistic("GPU Compute Time", "percentile(90%)"), std::nullopt);

  const Console orin(text("log-10.3-orin-run.log"));
  EXPECT_EQ(orin.text("Selected Device: "), "Orin");
  EXPECT_EQ(orin.number("Compute Capability: "), 8.7);
  EXPECT_EQ(orin.number("Throughput: "), 42.2734);
  EXPECT_EQ(orin.statistic("GPU Compute Time", "median"), 23.5444);
  EXPECT_EQ(orin.statistic("Latency", "median"), 23.5845);
  EXPECT_EQ(orin.input_shapes(), (InputShapes{{"audio_signal", {1, 80, 465}}, {"length", {1}}}));
  EXPECT_FALSE(orin.guessed_shapes());

  const Console dump(text("log-10.16-run-rawdump.log"));
  EXPECT_EQ(dump.version(), "10.16.1");
  EXPECT_EQ(dump.number("Throughput: "), 12827.1);
  EXPECT_EQ(dump.instability(), 7.10165);
  EXPECT_THAT(*dump.text("Writing file for output binding y"), testing::EndsWith("y.output.1.10.fp32.raw"));
  EXPECT_TRUE(dump.guessed_shapes());
}

TEST_F(RealTrtexec, LogsWithoutASummary) {
  const Console build(text("log-10.3-orin-build.log"));
  EXPECT_EQ(std::tuple(build.passed(), build.version()), std::tuple(true, "10.3.0"));
  EXPECT_EQ(build.number("Throughput: "), std::nullopt);
  EXPECT_EQ(build.number("Engine built in "), 288.291);
  EXPECT_EQ(build.number("Created engine with size: "), 1201.99);
  const Console profile(text("log-10.16-profile-no-summary.log"));
  EXPECT_TRUE(profile.passed());
  EXPECT_EQ(profile.number("Throughput: "), std::nullopt);
  EXPECT_EQ(profile.number("=== Profile ("), 18362);
  EXPECT_EQ(profile.number("    1529.13       "), 0.0833);
}

TEST(TrtexecExports, TakeNamesThatAreNotEscapedAndRefuseAFileThatIsCutShort) {
  const std::string rows =
      "[\n  { \"count\" : 2 }\n, { \"name\" : \"a\"b\\ + c\", \"timeMs\" : 1, \"averageMs\" : 5e-01 }\n";
  const Layer layer = read_profile(rows + "]\n").layers.at(0);
  EXPECT_THAT(layer.nodes, ElementsAre("a\"b\\", "c"));
  EXPECT_EQ(layer.mean_ms, 0.5);
  EXPECT_THAT([&] { read_profile(rows); }, fails_with("cut short"));
  EXPECT_THAT([] { read_times("[\n]\n", Clock::compute); }, fails_with("empty"));
}

}  // namespace
}  // namespace planish::tensorrt
