#include "runtime/litert/benchmark.h"

#include <gmock/gmock.h>

#include "base/files.h"
#include "support/errors.h"

namespace planish::litert {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Published output of real runs, which is not part of the project.
class RealBenchmark : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder_)) GTEST_SKIP() << "needs " << folder_;
  }
  BenchmarkLog read(const std::string& name) const {
    return read_benchmark_log(read_file(folder_ / ("benchmark_model_" + name + ".log")), {});
  }

 private:
  Path folder_ = Path(PLANISH_SHARED) / "tool-output/benchmark_model";
};

// Loading, the first run, the warm-up and the mean; the count, least, most and deviation; the two of memory.
void expect_figures(const BenchmarkLog& log, const std::vector<double>& wanted) {
  const Measurement& found = log.measurement;
  const std::vector<double> figures{found.load_ms * 1000,
                                    found.first_run_ms * 1000,
                                    log.warmup_us,
                                    found.latency.mean_ms * 1000,
                                    static_cast<double>(found.latency.runs),
                                    log.least_us,
                                    log.most_us,
                                    log.deviation_us,
                                    log.init_memory_mb,
                                    static_cast<double>(found.peak_memory_bytes) / (1 << 20)};
  EXPECT_THAT(figures, testing::Pointwise(testing::DoubleNear(1e-5), wanted));
  EXPECT_TRUE(found.latency.is_mean_only);
}

// The published sums are of times that were not yet rounded to a microsecond.
void expect_kind(const BenchmarkLog& log, std::string_view op, int count, double ms) {
  double sum = 0;
  for (const Layer& layer : log.measurement.layers) sum += layer.op == op ? layer.mean_ms : 0;
  EXPECT_EQ(std::ranges::count(log.measurement.layers, op, &Layer::op), count) << op;
  EXPECT_NEAR(sum, ms, 0.001 * count) << op;
}

TEST_F(RealBenchmark, OnTheCpu) {
  const BenchmarkLog log = read("mobilenet_cpu");
  expect_figures(log, {2409, 169816, 164822, 162980, 50, 162744, 163299, 146, 4.10156, 10.332});
  const std::vector<Layer>& layers = log.measurement.layers;
  ASSERT_EQ(layers.size(), 31);
  EXPECT_EQ(layers[0].mean_ms, 7.640);
  EXPECT_EQ(std::ranges::max_element(layers, {}, &Layer::mean_ms) - layers.begin(), 6);
  EXPECT_EQ(layers[6].mean_ms, 13.847);
  expect_kind(log, "CONV_2D", 15, 143.812);
  expect_kind(log, "DEPTHWISE_CONV_2D", 13, 18.910);
  EXPECT_EQ(log.measurement.delegation.share, "none");
}

TEST_F(RealBenchmark, PartlyDelegated) {
  const BenchmarkLog log = read("ssd_npu_partial");
  expect_figures(log, {18085, 8416260, 8.41626e6, 154534, 50, 82076, 1752106, 254746, 8.875, 51.2227});
  const Measurement& found = log.measurement;
  ASSERT_EQ(found.layers.size(), 2);
  expect_kind(log, "Vx Delegate", 1, 152.984);
  expect_kind(log, "TFLite_Detection_PostProcess", 1, 1.504);
  EXPECT_EQ(found.layers[0].name, "Squeeze, convert_scores");
  EXPECT_FALSE(found.layers[0].on_cpu);
  EXPECT_TRUE(found.layers[1].on_cpu);
  EXPECT_EQ(found.delegation.share, "partial");
  EXPECT_EQ(found.delegation.partitions, 1);
  EXPECT_THAT(found.warnings, ElementsAre(HasSubstr("noisy")));
}

TEST_F(RealBenchmark, WithOpaquePartitionsOfXnnpack) {
  const BenchmarkLog log = read("deeplab_xnnpack");
  expect_figures(log, {108774, 1216820, 1.21682e6, 1.05037e6, 50, 1048761, 1052337, 756, 10.9102, 194.328});
  EXPECT_EQ(log.measurement.layers.size(), 43);
  expect_kind(log, "TfLiteXNNPackDelegate", 22, 982.881);
  expect_kind(log, "SPACE_TO_BATCH_ND", 10, 42.331);
  EXPECT_EQ(log.measurement.delegation.partitions, 22);
}

TEST_F(RealBenchmark, WhollyDelegated) {
  const BenchmarkLog log = read("mobilenet_gpu_full");
  expect_figures(log, {12017, 1583707, 1.58371e6, 163347, 50, 162823, 163771, 200, 7.16016, 35.4844});
  EXPECT_EQ(log.measurement.layers.size(), 1);
  expect_kind(log, "Vx Delegate", 1, 163.313);
  EXPECT_EQ(log.measurement.delegation.share, "full");
}

TEST(Benchmark, ALogWithoutTimingsGivesItsOwnError) {
  EXPECT_THAT(
      [] { read_benchmark_log("INFO: STARTING!\nERROR: Failed to allocate tensors!\nERROR: more\n", {}); },
      fails_with("Failed to allocate tensors!"));
  EXPECT_THAT([] { read_benchmark_log("INFO: STARTING!\nSegmentation fault\n\n", {}); },
              fails_with("Segmentation fault"));
}

TEST(Benchmark, TheUsersFlagsTakeThePlaceOfPlanishs) {
  const auto flags =
      benchmark_flags({.delegate = "gpu", .arguments = {"--num_runs=7"}}, {.runs = 50, .threads = 2});
  EXPECT_THAT(flags, testing::IsSupersetOf({"--num_runs=7", "--use_gpu=true", "--num_threads=2"}));
  EXPECT_THAT(flags, testing::Not(testing::Contains("--num_runs=50")));
}

File chain(const std::vector<std::pair<Op, std::vector<int32_t>>>& operators) {
  File file{.tensors = {{"x", DType::float32, {1}}}, .inputs = {{"x", 0}}};
  for (const auto& [op, inputs] : operators) {
    const auto id = static_cast<int32_t>(file.tensors.size());
    file.tensors.push_back({std::string(1, static_cast<char>('a' + id - 1)), DType::float32, {1}});
    file.operators.push_back({.op = op, .inputs = inputs, .outputs = {id}, .name = file.tensors.back().name});
  }
  file.outputs = {{"y", static_cast<int32_t>(operators.size())}};
  return file;
}

TEST(Kernels, FollowTheOrderOfThePartitions) {
  // The last convolution needs only the input, so it joins the first partition.
  const File file = chain({{Op::pad, {0}},
                           {Op::conv_2d, {1}},
                           {Op::gather, {2}},
                           {Op::conv_2d, {3}},
                           {Op::conv_2d, {0}},
                           {Op::add, {4, 5}}});
  const char* conv = "Convolution (NHWC, F32) IGEMM";
  std::string names;
  for (const Layer& layer :
       attribute(file, {{conv}, {conv}, {"GATHER", 2}, {conv}, {"Binary Elementwise (ND)"}}))
    names += layer.name;
  EXPECT_EQ(names, "becdf");
}

TEST(File, ADamagedOneIsReadOrRefused) {
  const Tensor whole = encode(chain({{Op::relu, {0}}, {Op::add, {0, 1}}}));
  EXPECT_EQ(decode(whole.bytes(), "m").operators.at(1).name, "b");
  size_t refused = 0;
  for (size_t index = 0; index < whole.bytes().size(); ++index) {
    std::vector<std::byte> bytes(whole.bytes().begin(), whole.bytes().end());
    bytes[index] ^= std::byte{0xA5};
    for (const size_t size : {index, bytes.size()}) {
      try {
        decode(std::span(bytes).first(size), "m");
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, whole.bytes().size());
}

}  // namespace
}  // namespace planish::litert
