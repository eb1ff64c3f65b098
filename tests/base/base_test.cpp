#include <atomic>
#include <cmath>

#include "base/files.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "base/signature.h"
#include "support/errors.h"

namespace planish {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

TEST(Tensor, CastSaturatesAndKeepsLargeIntegers) {
  EXPECT_THAT(Tensor::vector<float>({-1e9F, -1.7F, NAN, 300}).cast(DType::int8).to_int64s(),
              ElementsAre(-128, -1, 0, 127));
  EXPECT_THAT(Tensor::scalar<uint64_t>((1ULL << 60) + 1).to_int64s(), ElementsAre((1LL << 60) + 1));
  EXPECT_THAT(Tensor::vector<float>({0.5F, 2049}).cast(DType::float16).to_doubles(), ElementsAre(0.5, 2048));
}

TEST(Tensor, RowsAndConcatenateUndoEachOther) {
  const Tensor whole = Tensor::from<int32_t>({3, 2}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(whole.rows(1, 1).to_int64s(), ElementsAre(3, 4));
  EXPECT_EQ(concatenate(std::vector{whole.rows(0, 1), whole.rows(1, 2)}), whole);
  EXPECT_THAT([&] { whole.rows(2, 2); }, fails_with("no rows 2 to 3"));
}

TEST(Tensor, ImpossibleShapesAreRefused) {
  EXPECT_THAT([] { Tensor::empty(DType::float32, {1LL << 40, 1LL << 40}); },
              fails_with("not a possible shape"));
  EXPECT_THAT([] { Tensor::from<float>({3}, {1, 2}); }, fails_with("holds 3 elements, found 2"));
  EXPECT_EQ(byte_size(DType::int4, {3}), 2);
}

TEST(RandomFeed, InputsThatShareADimensionAgree) {
  const Dims dims{{.symbol = "batch"}, {.symbol = "tokens"}};
  const std::vector<Port> inputs{{"ids", {DType::int64, dims}}, {"mask", {DType::int64, dims}}};
  EXPECT_THAT(random_feed(inputs, {{"mask", {2, 7}}}, 1, 16)[0].shape(), ElementsAre(2, 7));
  EXPECT_THAT([&] { random_feed(inputs, {{"idz", {2, 7}}}, 1, 16); }, fails_with("'idz'", "ids, mask"));
  EXPECT_THAT([&] { random_feed(inputs, {{"ids", {2}}}, 1, 16); }, fails_with("'ids'", "[batch, tokens]"));
}

TEST(Hasher, BoundariesBetweenPartsCount) {
  EXPECT_NE(Hasher().add("ab").add("c").digest(), Hasher().add("a").add("bc").digest());
  const Tensor tensor = Tensor::zeros(DType::float32, {2, 3});
  EXPECT_NE(Hasher().add(tensor).digest(), Hasher().add(tensor.reshaped({3, 2})).digest());
}

TEST(ParallelFor, VisitsEachIndexOnceAndReportsTheFirstFailure) {
  std::vector<std::atomic<int>> visits(1000);
  parallel_for(visits.size(), [&](size_t index, size_t) { ++visits[index]; }, 4);
  EXPECT_TRUE(std::ranges::all_of(visits, [](const auto& count) { return count == 1; }));

  const auto fail_from_ten = [](size_t index, size_t) {
    if (index >= 10) fail("index {}.", index);
  };
  EXPECT_THAT([&] { parallel_for(1000, fail_from_ten, 4); }, fails_with("index 10."));
}

TEST(Progress, StopsTheJobOnceCancelled) {
  Progress progress;
  progress.begin("work", 2);
  progress.cancel();
  EXPECT_THROW(progress.advance(), Cancelled);
}

TEST(OutputFile, LeavesTheOldFileUntilCommitted) {
  const TemporaryFolder folder;
  const Path path = folder.path() / "file";
  write_file(path, "old");
  OutputFile(path).write("new");
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(OutputFile, KeepsLinksAndPermissions) {
  const TemporaryFolder folder;
  write_file(folder.path() / "file", "old");
  fs::permissions(folder.path() / "file", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("file", folder.path() / "link");
  write_file(folder.path() / "link", "new");
  EXPECT_EQ(read_file(folder.path() / "file"), "new");
  EXPECT_EQ(fs::status(folder.path() / "file").permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_THAT([&] { write_file(folder.path(), ""); }, fails_with("not a regular file"));
}

TEST(RefuseToOverwrite, SeesThroughLinksAndDetours) {
  const TemporaryFolder folder;
  const Path input = folder.path() / "model.onnx";
  write_file(input, "weights");
  fs::create_symlink(input, folder.path() / "link");
  for (const char* spelling : {"link", "new/../model.onnx"}) {
    EXPECT_THAT([&] { refuse_to_overwrite(folder.path() / spelling, {input}); },
                fails_with("overwrite the input"));
  }
  EXPECT_NO_THROW(refuse_to_overwrite(folder.path() / "other.onnx", {input}));
}

}  // namespace
}  // namespace planish
