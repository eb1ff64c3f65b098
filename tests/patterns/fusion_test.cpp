#include <fmt/ranges.h>

#include "patterns/cases.h"

namespace planish {
namespace {

// Each node as "Op" or "Group:Op".
std::string groups_of(const std::string& text) {
  const Model model = rewrite(fusion_patterns(), model_from(text), Phase::fuse).model;
  std::vector<std::string> nodes;
  for (const Node& node : model.graph().nodes) nodes.push_back(node.group ? node.group->name : node.op);
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
  return fmt::format("{}", fmt::join(nodes, " "));
}

std::string after_conv(std::string_view nodes, std::string_view conv = "Conv") {
  return groups_of(graph(
      "float[N,2,H,W] x, float[N,2,1,1] z, float[2,2,1,1] K, float[2] G, float[2] Var", "float[A,B,C,D]",
      fmt::format("c = {}(x, K) b = BatchNormalization(c, G, G, G, Var) {}", conv, nodes)));
}

TEST(Fusion, NamesAConvGroupByItsParts) {
  EXPECT_EQ(after_conv("y = Abs(c)"), "FusedConv_0 Abs");
  EXPECT_EQ(after_conv("y = Abs(b)", "ConvTranspose"), "FusedConvBN_0 Abs");
  EXPECT_EQ(after_conv("y = Relu(c)"), "FusedConvAct_0");
  EXPECT_EQ(after_conv("r = Relu(b) y = MaxPool<kernel_shape = [1, 1]>(r)"), "FusedConvBNActMaxPool_0");
  EXPECT_EQ(after_conv("a = Add(x, b) y = Relu(a)"), "FusedConvBNAddAct_0");
}

TEST(Fusion, TakesEveryActivation) {
  for (const char* nodes :
       {"y = Relu(b)", "y = Clip(b, float{0}, float{6})", "y = LeakyRelu(b)", "y = PRelu(b, float[1]{0.1})",
        "y = Elu(b)", "y = Gelu(b)", "s = Sigmoid(b) y = Mul(s, b)", "y = HardSwish(b)", "y = HardSigmoid(b)",
        "y = Sigmoid(b)", "y = Tanh(b)", "y = Mish(b)", "s = Softplus(b) t = Tanh(s) y = Mul(b, t)"}) {
    EXPECT_EQ(after_conv(nodes), "FusedConvBNAct_0") << nodes;
  }
}

TEST(Fusion, StopsAtWhatAKernelCannotTake) {
  EXPECT_EQ(after_conv("y = Add(b, z)"), "FusedConvBN_0 Add");
  EXPECT_EQ(after_conv("m = ReduceMax<keepdims = 0>(z) y = Clip(b, m)"), "FusedConvBN_0 ReduceMax Clip");
  EXPECT_EQ(after_conv("r = Relu(b) y = Sub(r, c)"), "FusedConv_0 BatchNormalization Relu Sub");
  EXPECT_EQ(after_conv("s = Sigmoid(b) m = Mul(b, s) y = Sub(m, b)"), "FusedConvBN_0 FusedSiLU_0 Sub");
}

TEST(Fusion, GroupsLinearLayers) {
  const auto linear = [](std::string_view dims, std::string_view nodes) {
    return groups_of(graph(fmt::format("float[{}] x, float[3,3] W, float[3] G, float[3] Var", dims),
                           fmt::format("float[{}]", dims), nodes));
  };
  constexpr std::string_view normed =
      "m = MatMul(x, W) a = Add(G, m) b = BatchNormalization(a, G, G, G, Var) y = Relu(b)";
  EXPECT_EQ(linear("N,3", normed), "FusedLinearBNAct_0");
  EXPECT_EQ(linear("N,3,3", normed), "FusedLinear_0 BatchNormalization Relu");
  EXPECT_EQ(linear("N,3", "g = Gemm(x, W, G) y = Gelu(g)"), "FusedLinearAct_0");
  EXPECT_EQ(linear("N,3,3", "m = MatMul(x, W) y = Add(m, W)"), "FusedLinear_0 Add");
  EXPECT_EQ(linear("N,3,3", "m = MatMul(x, x) y = LayerNormalization(m, G)"), "MatMul FusedLayerNorm_0");
}

TEST(Fusion, GroupsAttention) {
  const auto attending = [](std::string_view weights) {
    return groups_of(
        graph("float[N,4,4] q, float[N,4,4] k, float[4] mask", "float[N,4,4]",
              fmt::format("s = MatMul(q, k) m = Mul(s, float{{0.5}}) l = Add(m, mask) {} y = MatMul(w, k)",
                          weights)));
  };
  EXPECT_EQ(attending("w = Softmax(l)"), "FusedAttention_0");
  EXPECT_EQ(attending("p = Softmax(l) n = IsNaN(p) w = Where(n, float{0}, p)"), "FusedAttention_0");
  EXPECT_EQ(attending("w = Softmax<axis = 1>(l)"), "MatMul Mul Add Softmax MatMul");
}

}  // namespace
}  // namespace planish
