#include <hwy/targets.h>

#include <random>
#include <set>

#include "data/fixture.h"
#include "data/image/preprocess.h"

namespace planish {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;

class ImageData : public DataTest {
 protected:
  Tensor first() const { return open()->feed(0).front(); }
};

TEST_F(ImageData, StrayFilesArePassedOver) {
  for (const char* name : {"._a.jpg", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg"}) put(name);
  for (const char* name : {".DS_Store", "Thumbs.db", "notes.txt"}) put(name, "BMW and other cars, in 2024");
  std::filesystem::create_directory_symlink(options.source, options.source / "loop");
  EXPECT_THAT(opening(), fails_with("the folder '", "/data' holds no images"));
  const Path image = put("no extension");
  EXPECT_THAT(open()->files(), ElementsAre(image));
  put("page.jpg", "<html>");
  EXPECT_THAT(opening(), fails_with("page.jpg'", "not a JPEG"));
}

TEST_F(ImageData, OversizedImageIsRefusedByItsHeader) {
  std::string bytes = grey_bmp(0);
  bytes[19] = bytes[23] = 0x70;
  options.source = put("huge.bmp", bytes);
  EXPECT_THAT([&] { first(); }, fails_with("huge.bmp'", "28676 x 28676", "128 million"));
}

TEST_F(ImageData, FixedBatchIsFilledWithRepeats) {
  for (uint8_t level = 1; level <= 5; ++level) put(fmt::format("0/{}.bmp", level), grey_bmp(level));
  set_input({3, 4, 4, 1}, DType::uint8);
  const auto data = open();
  ASSERT_EQ(data->size(), 2);
  EXPECT_EQ(data->sample_count(1), 2);
  EXPECT_THAT(data->labels(1), ElementsAre(0, 0));
  const Tensor last = data->feed(1).front();
  ASSERT_THAT(last.shape(), ElementsAre(3, 4, 4, 1));
  const auto levels = last.values<uint8_t>();
  EXPECT_THAT((std::array{levels[0], levels[16], levels[47]}), ElementsAre(4, 5, 4));
}

TEST_F(ImageData, PreprocessingIsNeverGuessed) {
  put("a.bmp", grey_bmp(51, 9, 6));
  model.metadata.clear();
  EXPECT_THAT(opening(), fails_with("input 'x'", "--preprocess imagenet", "--mean and --std"));
  options.preprocess.mean = {0.1};
  EXPECT_THAT(opening(), fails_with("--mean and --std"));
  options.preprocess.std = {0.5};
  EXPECT_THAT(first().to_doubles(), Each(DoubleNear(0.2, 1e-6)));
  options.preprocess.mean = {123.7, 116.3, 103.5};
  EXPECT_THAT(opening(), fails_with("--mean", "divide"));
  options.preprocess = {.preset = "imagenet"};
  EXPECT_NEAR(first().to_doubles().back(), (0.2 - 0.406) / 0.225, 1e-6);
  set_input({1, 1, 4, 4});
  EXPECT_THAT(opening(), fails_with("3 values", "1 channel"));
}

TEST_F(ImageData, FlagsOverrideMetadata) {
  put("a.bmp", grey_bmp(51));
  set_input({-1, -1, -1, -1});
  options.preprocess = {.crop = {2, 3}, .std = {1}};
  EXPECT_THAT(first().shape(), ElementsAre(1, 3, 2, 3));
  EXPECT_THAT(first().to_doubles(), Each(DoubleNear(0.2, 1e-6)));
}

TEST_F(ImageData, BadMetadataIsNamed) {
  put("a.bmp");
  for (const char* text :
       {"{", R"({"version":2})", R"({"version":1,"crop":"4"})", R"({"version":1,"crop":[0]})"}) {
    model.metadata["planish.preprocess"] = text;
    EXPECT_THAT(opening(), fails_with("metadata 'planish.preprocess'")) << text;
  }
}

TEST_F(ImageData, WrongShapeNamesFileTensorAndShapes) {
  put("a.bmp");
  set_input({1, 3, 8, 8});
  EXPECT_THAT(opening(), fails_with("a.bmp'", "[1, 3, 4, 4]", "input 'x'", "[1, 3, 8, 8]"));
  set_input({1, 784});
  EXPECT_THAT(opening(), fails_with("input 'x'", "[1, 784]"));
}

TEST_F(ImageData, FingerprintCoversContentsChoiceAndPreprocessing) {
  for (uint8_t level = 0; level < 9; ++level) put(fmt::format("{}.bmp", level), grey_bmp(level));
  std::set<Digest> seen{open()->fingerprint()};
  const auto is_new = [&] { return seen.insert(open()->fingerprint()).second; };
  put("3.bmp", grey_bmp(200));
  EXPECT_TRUE(is_new());
  options.preprocess.interpolation = "bicubic";
  EXPECT_TRUE(is_new());
  options.limit = 4;
  EXPECT_TRUE(is_new());
  options.seed = 1;
  EXPECT_TRUE(is_new());
  std::filesystem::rename(options.source, folder.path() / "moved");
  options.source = folder.path() / "moved";
  EXPECT_FALSE(is_new());
}

TEST(Resample, EveryInstructionSetGivesTheSameBits) {
  std::mt19937 random(0);
  const auto size = [&] { return static_cast<int64_t>(1 + random() % 70); };
  for (int trial = 0; trial < 40; ++trial) {
    Image image({size(), size()});
    std::ranges::generate(image.pixels(), std::ref(random));
    const Preprocess preprocess{.fit = Preprocess::Fit::exact,
                                .size = {size(), size()},
                                .crop = Extent{size(), size()},
                                .interpolation = static_cast<Interpolation>(trial % 3),
                                .scale = {0.1F, 0.2F, 0.3F},
                                .offset = {-1, -2, -3},
                                .channels_last = trial % 2 == 0};
    const Tensor expected = to_tensor(image, preprocess);
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      EXPECT_EQ(to_tensor(image, preprocess), expected) << hwy::TargetName(target);
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

}  // namespace
}  // namespace planish
