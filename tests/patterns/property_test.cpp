#include "graph/io.h"
#include "patterns/cases.h"
#include "patterns/random_graph.h"

namespace planish {
namespace {

std::unique_ptr<Session> load_as_written(const Model& model) {
  return onnxruntime().load(to_image(model, /*outlined=*/true), {.threads = 1, .optimize = false});
}

void expect_same_numbers(const Model& original, const Model& rewritten, uint64_t seed) {
  const auto before = load_as_written(original);
  const auto after = load_as_written(rewritten);
  for (const int64_t batch : {1, 3}) {
    const Feed feed = random_feed(original.signature().inputs, {}, batch, 1, seed);
    const Tensor expected = before->run(feed)[0];
    const Tensor found = after->run(feed)[0];
    ASSERT_EQ(found.shape(), expected.shape());
    ASSERT_THAT(found.to_doubles(), testing::Pointwise(testing::DoubleNear(1e-3), expected.to_doubles()));
  }
}

TEST(RandomGraphs, ComputeTheSameAfterEveryPhase) {
  std::set<std::string> applied;
  for (uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    const auto [text, opset] = random_graph(seed);
    SCOPED_TRACE(fmt::format("seed {}, opset {}: {}", seed, opset, text));
    EXPECT_NO_THROW({
      const Model original = model_from(text, opset);
      const Rewritten result = through_all_phases(original);
      check_model(result.model);
      expect_same_numbers(original, result.model, seed);
      for (const Step& step : result.plan.steps) applied.insert(step.pattern);
    });
  }
  // A generator that stopped reaching the patterns would pass whatever they did.
  EXPECT_THAT(applied, testing::IsSupersetOf({"bias-into-conv",
                                              "constant-reshape-target",
                                              "fold-batch-norm",
                                              "fold-constants",
                                              "fold-scale-or-shift",
                                              "fuse-attention",
                                              "inline-if",
                                              "layer-norm-parameter",
                                              "matmul-add-to-gemm",
                                              "merge-duplicates",
                                              "merge-reshapes",
                                              "one-attention-scale",
                                              "pad-into-conv",
                                              "plain-gemm",
                                              "recompose-clip",
                                              "recompose-gelu",
                                              "recompose-hard-sigmoid",
                                              "recompose-hard-swish",
                                              "recompose-layer-norm",
                                              "recompose-silu",
                                              "recompose-tanh-gelu",
                                              "sink-transpose",
                                              "size-from-input",
                                              "split-sequence-to-slice",
                                              "transpose-after-reshape"}));
}

}  // namespace
}  // namespace planish
