#include "graph/normalize.h"

#include <set>

#include "graph/extract.h"
#include "graph/fingerprint.h"
#include "graph/io.h"
#include "rewrite/equivalence.h"
#include "support/errors.h"
#include "support/models.h"

namespace planish {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Normalized upgraded(const Model& model) {
  Normalized result = normalize(model, 20);
  check_links(result.model);
  check_model(result.model);
  EXPECT_EQ(require_same_results(onnxruntime(), model, result.model).skipped, "");
  return result;
}

TEST(Normalize, ConvertsOperatorsWhoseMeaningChanged) {
  for (const char* mode : {"nearest", "linear"}) {
    const Model model =
        model_from(fmt::format(R"(g (float[1,2,4,4] x, float[2,2,1,1] W) => (float[1,2,10,10] y)
        <float[4] scales = {{1, 1, 2.5, 2.5}}> {{
        c = Conv(x, W) u = Upsample<mode = "{}">(c, scales) k = Clip<min = -1.0, max = 1.0>(u)
        y = Softmax<axis = 1>(k) }})",
                               mode),
                   9);
    EXPECT_EQ(upgraded(model).model.opset(), 20);
  }
}

TEST(Normalize, KeepsTheOpsetWhereConvertingWouldBeWrong) {
  const Normalized result =
      upgraded(model_from("g (float[2,3,4] x) => (float[2,3,4] y) { [hard] y = Hardmax(x) }", 11));
  EXPECT_EQ(result.model.opset(), 11);
  EXPECT_THAT(result.notes, ElementsAre(HasSubstr("Hardmax node 'hard'")));
}

TEST(Normalize, ConvertsNestedGraphsAndLargeWeights) {
  const Normalized result = upgraded(model_from(R"(g (float[2,64] x, float[64,64] W, bool c) => (float[2] y) {
      h = Relu(x)
      y = If(c) <then_branch = t () => (float[2] p) { m = MatMul(h, W) p = ReduceSum<axes = [1], keepdims = 0>(m) },
                 else_branch = e () => (float[2] p) { p = ReduceMax<axes = [1], keepdims = 0>(h) }> })",
                                                11));
  EXPECT_EQ(result.model.opset(), 20);
}

TEST(Normalize, InlinesFunctionsAndNamesEveryNodeOnce) {
  const Model model = normalized(R"(g (float[2] x) => (float[2] y) {
      a = local.Twice(x) b = local.Twice(a) [same] c = Abs(b) [same] d = Abs(c) y = Neg(d) }
      <domain: "local", opset_import: ["" : 20]> Twice (v) => (w) { [add] w = Add(v, v) })");
  EXPECT_THAT(run(model, {Tensor::vector<float>({1, -2})})[0].to_doubles(), ElementsAre(-4, -8));
  std::vector<std::string> names;
  for (const Node& node : model.graph().nodes) names.push_back(node.name);
  EXPECT_THAT(names, ElementsAre("add", "add_2", "same", "same_2", "Neg_y"));
  EXPECT_FALSE(model.opsets.contains("local"));
}

TEST(Normalize, FreezesWeightsThatAreAlsoInputs) {
  const Normalized result =
      upgraded(model_from("g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Mul(x, w) }"));
  EXPECT_EQ(formula(result.model), "y = Mul(x, [1, 2])");
  EXPECT_THAT(result.notes, ElementsAre(HasSubstr("frozen")));
}

TEST(Normalize, RemovesDeadCodeButNotWhatABranchReads) {
  const Model model = normalized(R"(g (float[2] x, bool c, float[2] W, float[2] Unused) => (float[2] y) {
      h = Relu(x) dead = Abs(x)
      y = If(c) <then_branch = t () => (float[2] p) { also = Neg(dead) p = Mul(h, W) },
                 else_branch = e () => (float[2] q) { q = Abs(x) }> })");
  std::set<std::string> names;
  for (const auto& [name, value] : values_by_name(model)) names.insert(name);
  EXPECT_THAT(names, ElementsAre("W", "c", "h", "p", "q", "x", "y"));
}

TEST(Normalize, NamesANodeThatIsNotValid) {
  EXPECT_THAT([] { normalized("g (float[2] x) => (float[2] y) { [lonely] y = Add(x) }"); },
              fails_with("'lonely'"));
}

TEST(Fingerprints, FollowWeightsAndWiringButNotNames) {
  const auto digest = [](std::string_view nodes, const char* value) {
    const Model model =
        normalized(fmt::format("g (float[2] x, float[2] A, float[2] B) => (float[2] y) {{ {} }}", nodes));
    return Fingerprints(model).of(*values_by_name(model).at(value));
  };
  const Digest plain = digest("h = Mul(x, A) y = Relu(h)", "h");
  EXPECT_EQ(digest("other = Mul(x, A) y = Abs(other)", "other"), plain);
  EXPECT_NE(digest("h = Mul(x, B) y = Relu(h)", "h"), plain);
  EXPECT_NE(digest("y = Elu<alpha = 0.5>(x)", "y"), digest("y = Elu<alpha = 0.6>(x)", "y"));
}

TEST(Extract, CutsOutAPartThatRunsAlone) {
  const Model model =
      normalized("g (float[2] x) => (float[2] y) <float k = {3}> { a = Abs(x) b = Mul(a, k) y = Add(b, x) }");
  const auto values = values_by_name(model);
  const Model part = extract(model, {values.at("a")}, {values.at("b")});
  EXPECT_THAT(run(part, {Tensor::vector<float>({1, -2})})[0].to_doubles(), ElementsAre(3, -6));
  EXPECT_THAT([&] { extract(model, {values.at("a")}, {values.at("y")}); }, fails_with("'x'"));
}

TEST(Normalize, ConvertsALongGraphInParts) {
  // Each Squeeze and Unsqueeze gains a constant, whose name must not recur in another part.
  std::string nodes;
  for (int index = 0; index < 400; ++index) {
    nodes += fmt::format(
        "u{0} = Unsqueeze<axes = [{2}]>(v{0}) s{0} = Squeeze<axes = [{2}]>(u{0}) v{1} = Add(s{0}, v0) ",
        index, index + 1, index % 2);
  }
  const Model old = model_from(fmt::format("g (float[2] v0) => (float[2] v400) {{ {} }}", nodes), 11);
  const Model converted = normalize(old, 20).model;
  EXPECT_EQ(converted.opset(), 20);
  check_model(converted);
  EXPECT_THAT(run(converted, {Tensor::vector<float>({1, 2})})[0].to_doubles(),
              testing::ElementsAre(401, 802));
}

}  // namespace
}  // namespace planish
