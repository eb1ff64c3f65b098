#include <numeric>

#include "recovery/patches.h"
#include "recovery/replay.h"
#include "support/quantization.h"

namespace planish {
namespace {

Matrix normal_matrix(int64_t rows, int64_t columns, uint64_t seed) {
  const Tensor values = random_feed({{"m", {DType::float32, to_dims({rows, columns})}}}, {}, 1, 1, seed)[0];
  return Eigen::Map<const Matrix>(values.values<float>().data(), rows, columns);
}

TEST(Matrix, SolvesSystemsOfOneBlockAndOfSeveral) {
  for (const int64_t size : {3, 300}) {
    const Matrix samples = normal_matrix(size, 2 * size, 1);
    const Matrix wanted = normal_matrix(size, 2, 2);
    Matrix gram = Matrix::Zero(size, size);
    add_gram(gram, samples);
    Matrix right = times(samples, times(Matrix(samples.transpose()), wanted));
    ASSERT_TRUE(factorize(gram));
    solve(gram, right);
    EXPECT_LT((right - wanted).norm(), 1e-3 * wanted.norm()) << size;
  }
  Matrix indefinite = -Matrix::Identity(2, 2);
  EXPECT_FALSE(factorize(indefinite));
}

TEST(Patches, TimesTheWeightsGiveTheLayersOutput) {
  for (
      const char* text :
      {"g (float[2,3,7,6] x, float[4,3,3,2] W) => (float[?,?,?,?] y) { y = Conv<strides = [2, 1], pads = [1, "
       "0, 2, 1]>(x, W) }",
       R"(g (float[1,2,8,7] x, float[4,2,2,4] W) => (float[?,?,?,?] y) { y = Conv<strides = [2, 2], auto_pad = "SAME_LOWER">(x, W) })",
       R"(g (float[1,2,8,7] x, float[4,2,2,4] W) => (float[?,?,?,?] y) { y = Conv<auto_pad = "SAME_UPPER">(x, W) })",
       "g (float[1,2,9] x, float[4,2,3] W) => (float[?,?,?] y) { y = Conv<dilations = [2], pads = [1, 1]>(x, "
       "W) }",
       "g (float[1,2,3,4,3] x, float[4,2,2,2,2] W) => (float[?,?,?,?,?] y) { y = Conv(x, W) }"}) {
    const Quantizable layer(text);
    const Feed feed = SeededData(layer.model, 1).feed(0);
    const Patches patches(layer.kernels[0], feed, {0}, 10000);
    const Matrix found = times(weight_matrix(layer.kernels[0]), patches.gather(feed, {}, 0, patches.size()));

    const Tensor output = run(layer.model, feed)[0];
    ASSERT_EQ(found.size(), output.size()) << text;
    const int64_t positions = found.cols() / output.shape()[0];
    for (int64_t image = 0; image < output.shape()[0]; ++image) {
      const Eigen::Map<const Matrix> wanted(&output.values<float>()[image * 4 * positions], 4, positions);
      EXPECT_LT((found.middleCols(image * positions, positions) - wanted).norm(), 1e-4) << text;
    }
  }
}

TEST(Replay, GivesWhatTheWholeModelGivesAndKeepsWhatLaterNodesNeed) {
  const Model model = normalized(R"(g (float[2] x, bool c) => (float[2] y) {
      a = Relu(x) b = Neg(a) d = Exp(b)
      y = If(c) <then_branch = t () => (float[2] p) { p = Add(d, a) }, else_branch = e () => (float[2] q) { q = Abs(x) }> })");
  const std::vector<Feed> feeds{{Tensor::vector<float>({1, -2}), Tensor::scalar(true)},
                                {Tensor::vector<float>({3, -4}), Tensor::scalar(false)}};
  Replay replay(onnxruntime(), model.signature().inputs, feeds);
  const auto values = values_by_name(model);
  EXPECT_THAT(replay.compute(model, *values.at("b"))[1].to_doubles(), testing::ElementsAre(-3, 0));
  replay.compute(model, *values.at("d"));
  const std::vector<Tensor> results = replay.compute(model, *values.at("y"));
  EXPECT_EQ(results, (std::vector{run(model, feeds[0])[0], run(model, feeds[1])[0]}));
}

}  // namespace
}  // namespace planish
