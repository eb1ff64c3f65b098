#include "graph/io.h"

#include "support/errors.h"
#include "support/models.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

class SavedModel : public testing::Test {
 protected:
  TemporaryFolder folder_;
  Path path_ = folder_.path() / "model.onnx";
  Model model_ = model_from(
      "g (float[1,64] x, float[64,33] A, float[33,64] B) => (float[1,64] y) {"
      "h = MatMul(x, A) y = MatMul(h, B) }");
};

TEST_F(SavedModel, ExternalWeightsLoadInPlanishAndInTheRuntime) {
  const auto files = save_model(model_, path_, {.embedded_limit = 0});
  ASSERT_EQ(files.size(), 2);
  EXPECT_LT(fs::file_size(path_), 1000);
  const Model loaded = load_model(path_);
  EXPECT_EQ(loaded.files, files);
  const Feed feed = random_feed(model_.signature().inputs, {}, 1, 1);
  EXPECT_EQ(run(loaded, feed), run(model_, feed));
  EXPECT_EQ(onnxruntime().load(ModelFile{path_}, {.threads = 1})->run(feed), run(model_, feed));
}

TEST_F(SavedModel, MissingOrShortWeightsAreNamed) {
  const Path weights = save_model(model_, path_, {.embedded_limit = 0})[1];
  fs::resize_file(weights, 9000);
  EXPECT_THAT([&] { load_model(path_); }, fails_with("tensor 'B'", weights.string(), "cut short"));
  fs::remove(weights);
  EXPECT_THAT([&] { load_model(path_); }, fails_with(weights.string(), "is missing"));
}

TEST_F(SavedModel, WeightsMayNotComeFromAnotherFolder) {
  const TemporaryFolder elsewhere;
  const Path weights = save_model(model_, path_, {.embedded_limit = 0})[1];
  fs::copy(weights, elsewhere.path() / "blob");
  fs::remove(weights);
  fs::create_symlink(elsewhere.path() / "blob", weights);
  EXPECT_THAT([&] { load_model(path_); }, fails_with("outside the model's folder"));

  // The layout of a download cache.
  fs::copy(path_, elsewhere.path() / "model");
  fs::remove(path_);
  fs::create_symlink(elsewhere.path() / "model", path_);
  EXPECT_NO_THROW(load_model(path_));
}

TEST_F(SavedModel, EveryTruncationIsRefused) {
  Model small = model_from("g (float[2] x, float[2] W) => (float[2] y) { y = Mul(x, W) }");
  small.opsets.erase("local");
  save_model(small, path_);
  for (size_t size = fs::file_size(path_); size-- > 0;) {
    fs::resize_file(path_, size);
    EXPECT_THAT([&] { load_model(path_); }, fails_with(path_.string(), "not a whole ONNX model")) << size;
  }
}

TEST(ModelText, NodesOutOfOrderAreSortedAndCyclesRefused) {
  const Model model = model_from("g (float[2] x) => (float[2] y) { y = Abs(h) h = Relu(x) }");
  EXPECT_EQ(model.graph().nodes.front().op, "Relu");
  EXPECT_THAT([] { model_from("g (float[2] x) => (float[2] y) { y = Abs(h) h = Relu(y) }"); },
              fails_with("depends on itself"));
  EXPECT_THAT([] { model_from("g (float[2] x) => (float[2] y) { y = Abs(h) }"); }, fails_with("reads 'h'"));
}

TEST(ModelCopy, IsIndependentAndAlike) {
  const Model model = model_from(R"(g (float[2] x, bool c) => (float[2] y) { h = Relu(x)
      y = If(c) <then_branch = t () => (float[2] p) { p = Abs(h) }, else_branch = e () => (float[2] p) { p = Neg(h) }> })");
  Model copy = model;
  check_links(copy);
  EXPECT_EQ(to_text(copy), to_text(model));
  copy.edit(copy.graph().nodes.front()).op = "Tanh";
  EXPECT_EQ(model.graph().nodes.front().op, "Relu");
}

}  // namespace
}  // namespace planish
