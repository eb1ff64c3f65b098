#include <gmock/gmock.h>

#include "patterns/patterns.h"
#include "support/rewrites.h"

namespace planish {
namespace {

TEST(Lowering, FoldsBatchNormIntoConv) {
  expect_rewrite(lowering_patterns(),
                 R"(g (float[N,3,8,8] x, float[9,3,3,3] W, float[9] G, float[9] B, float[9] M,
      float[9] Var) => (float[N,9,6,6] y) { c = Conv(x, W) y = BatchNormalization(c, G, B, M, Var) })",
                 "y = Conv(x, float32[9, 3, 3, 3], float32[9])");
}

}  // namespace
}  // namespace planish
