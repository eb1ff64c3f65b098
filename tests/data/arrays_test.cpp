#include <sys/resource.h>

#include <csignal>

#include "base/parallel.h"
#include "data/array_writer.h"
#include "data/fixture.h"

namespace planish {
namespace {

using testing::ElementsAre;

class Arrays : public DataTest {
 protected:
  Path put_npz(const std::string& name, const std::vector<std::string>& names, const Feed& tensors) const {
    return put(name, encode_npz(names, tensors));
  }
  bool wrote_nothing() const { return std::filesystem::is_empty(folder.path() / "data"); }
};

TEST_F(Arrays, WrittenRowsComeBackFromAnyThread) {
  set_input({-1, 2});
  for (const char* name : {"out.npy", "out.npz"}) {
    options.source = folder.path() / name;
    ArrayWriter writer(options.source, {"x"});
    for (int row = 0; row < 200; ++row) writer.append(Feed{Tensor::from<int>({1, 2}, {row, -row})});
    writer.commit();
    const auto data = open();
    ASSERT_EQ(data->size(), 200);
    parallel_for(200, [&](size_t index, size_t) {
      const auto row = static_cast<float>(199 - index);
      EXPECT_THAT(data->feed(199 - index).front().values<float>(), ElementsAre(row, -row));
    });
    EXPECT_EQ(data->describe(17), options.source.string() + "[17]");
  }
}

TEST_F(Arrays, FixedBatchIsFilledWithRepeats) {
  set_input({2});
  options.source = put_npz("x.npz", {"x"}, {Tensor::vector<float>({1, 2, 3})});
  const auto data = open();
  EXPECT_THAT(data->feed(1).front().values<float>(), ElementsAre(3, 3));
  EXPECT_EQ(data->sample_count(1), 1);
}

TEST_F(Arrays, FeedFilesMayDifferInShape) {
  set_input({-1, -1}, DType::int32);
  put_npz("a.npz", {"x", "labels"}, {Tensor::zeros(DType::int64, {2, 5}), Tensor::vector<int>({2, 0})});
  put_npz("b.npz", {"x", "labels"}, {Tensor::zeros(DType::int64, {1, 7}), Tensor::scalar(1)});
  const auto data = open();
  EXPECT_EQ(data->sample_count(0), 2);
  EXPECT_EQ(data->feed(1).front(), Tensor::zeros(DType::int32, {1, 7}));
  EXPECT_THAT(labels(), ElementsAre(2, 0, 1));

  const Digest before = data->fingerprint();
  put_npz("b.npz", {"x", "labels"}, {Tensor::zeros(DType::int64, {1, 8}), Tensor::scalar(1)});
  EXPECT_NE(open()->fingerprint(), before);

  put_npz("c.npz", {"x"}, {Tensor::from<int64_t>({1, 1}, {int64_t{1} << 40})});
  EXPECT_THAT(opening(), fails_with("c.npz' has a 'labels' array"));
  options.labels = false;
  EXPECT_THAT([&] { open()->feed(2); }, fails_with("c.npz'", "1099511627776", "int32 of input 'x'"));
}

TEST_F(Arrays, InputsMustBeStackedAlike) {
  set_input({-1});
  model.inputs.push_back({"z", model.inputs.front().type});
  options.source = put_npz("x.npz", {"x", "z"}, {Tensor::vector<float>({1, 2}), Tensor::vector<float>({1})});
  EXPECT_THAT(opening(), fails_with("'x' in", "[2]", "'z' in", "[1]"));
}

TEST_F(Arrays, WriterLeavesNothingWithoutACommit) {
  EXPECT_THAT([&] { ArrayWriter(options.source / "out.npy", {"a", "b"}); }, fails_with("out.npy'", "a, b"));
  const auto write = [&] {
    ArrayWriter writer(options.source / "out.npz", {"a"});
    writer.append(Feed{Tensor::zeros(DType::float32, {1, 2})});
    writer.append(Feed{Tensor::zeros(DType::float32, {1, 3})});
  };
  EXPECT_THAT(write, fails_with("'a'", "out.npz'", "[1, 3]", "[1, 2]"));
  EXPECT_TRUE(wrote_nothing());
}

TEST_F(Arrays, WriterNamesTheFileWhenSpaceRunsOut) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  // The first size fails on commit, the second on append.
  for (const int64_t size : {900, 2000}) {
    const auto write = [&] {
      ArrayWriter writer(options.source / "out.npz", {"a"});
      writer.append(Feed{Tensor::zeros(DType::uint8, {size})});
      writer.commit();
    };
    EXPECT_THAT(write, fails_with("cannot write '", "out.npz'"));
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(wrote_nothing());
}

}  // namespace
}  // namespace planish
