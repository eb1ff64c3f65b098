#include <nlohmann/json.hpp>
#include <numbers>

#include "rewrite/equivalence.h"
#include "rewrite/rewriter.h"
#include "support/errors.h"
#include "support/rewrites.h"

namespace planish {
namespace {

using testing::ElementsAre;

const Capture x{"x"};

Values keep_x(const Match& match, Rewriter& /*rewriter*/) { return {&match[x]}; }

Pattern double_negation() { return Pattern("neg-neg", op("Neg", {op("Neg", {x})})).replace(keep_x); }

Pattern gelu() {
  const Expr gate = op("Add", {op("Erf", {op("Div", {x, scalar(std::numbers::sqrt2)})}), scalar(1)});
  return Pattern("gelu", product({x, gate, scalar(0.5)})).replace([](const Match& match, Rewriter& rewriter) {
    return Values{rewriter.op("Gelu", {&match[x]})};
  });
}

std::vector<std::string> step_ids(const Plan& plan) {
  std::vector<std::string> ids;
  ids.reserve(plan.steps.size());
  for (const Step& step : plan.steps) ids.push_back((step.apply ? "" : "off:") + step.id);
  return ids;
}

TEST(Matcher, TakesFactorsInAnyOrderAndGrouping) {
  for (const char* tail : {"h = Mul(half, x) y = Mul(a, h)", "h = Mul(a, x) y = Mul(h, half)",
                           "h = Mul(half, a) y = Mul(x, h)"}) {
    expect_rewrite(
        {gelu()},
        fmt::format("g (float[N,8] x) => (float[N,8] y) <float root = {{1.4142}}, float one = {{1}}, "
                    "float half = {{0.5}}> {{ d = Div(x, root) e = Erf(d) a = Add(one, e) {} }}",
                    tail),
        "y = Gelu(x)");
  }
}

TEST(Matcher, ACaptureThatRecursIsOneValue) {
  const Pattern square =
      Pattern("square", op("Mul", {x, x})).replace([](const Match& match, Rewriter& rewriter) {
        return Values{rewriter.op("Pow", {&match[x], rewriter.scalar(2, DType::float32)})};
      });
  expect_rewrite({square}, "g (float[2] a) => (float[2] y) { y = Mul(a, a) }", "y = Pow(a, 2)");
  expect_untouched({square}, "g (float[2] a, float[2] b) => (float[2] y) { y = Mul(a, b) }");
}

TEST(Matcher, AScalarIsExactAndDoesNotBroadcast) {
  const Pattern times_one = Pattern("times-one", op("Mul", {x, scalar(1)})).replace(keep_x);
  expect_untouched({times_one}, "g (float[2] a) => (float[2] y) <float c = {1.00001}> { y = Mul(a, c) }");
  expect_untouched({times_one}, "g (float[2] a) => (float[1,2] y) <float[1,1] c = {1}> { y = Mul(a, c) }");
}

TEST(Engine, RefusesWhenAnInnerValueEscapes) {
  expect_refusal({double_negation()}, "g (float[2] a) => (float[2] n, float[2] y) { n = Neg(a) y = Neg(n) }",
                 Why::value_escapes, "'n' is a graph output");
  expect_refusal({double_negation()}, R"(g (float[2] a, bool c) => (float[2] y, float[2] z) {
      n = Neg(a) y = Neg(n)
      z = If(c) <then_branch = t () => (float[2] p) { [inner] p = Abs(n) },
                 else_branch = e () => (float[2] q) { q = Abs(a) }> })",
                 Why::value_escapes, "also used by node 'inner'");
}

TEST(Engine, RefusesAReplacementOfAnotherShape) {
  const Pattern careless =
      Pattern("careless", op("Add", {x.where([](const Value& v) { return v.is_input; }), constant()}))
          .replace(keep_x);
  expect_refusal({careless}, "g (float[1] a) => (float[3] y) <float[3] c = {0, 0, 0}> { y = Add(a, c) }",
                 Why::changes_shape, "'y' is float32 [3], and the replacement would be float32 [1]");
}

TEST(Engine, OutputsKeepTheirNames) {
  const Pattern identity = Pattern("identity", op("Identity", {x})).replace(keep_x);
  expect_rewrite({double_negation(), identity},
                 "g (float[2] a) => (float[2] y, float[2] z, float[2] w) {"
                 "n = Neg(a) y = Neg(n) r = Relu(a) z = Identity(r) w = Identity(r) }",
                 "y = Identity(a); z = Relu(a); w = Identity(Relu(a))");
}

TEST(Engine, RewritesInsideNestedGraphs) {
  expect_rewrite({double_negation()}, R"(g (float[2] a, bool c) => (float[2] z) {
      h = Relu(a)
      z = If(c) <then_branch = t () => (float[2] p) { n = Neg(h) p = Neg(n) },
                 else_branch = e () => (float[2] p) { p = Abs(h) }> })",
                 "z = If<else_branch={Abs(Relu(a))}, then_branch={Identity(Relu(a))}>(c)");
}

TEST(Engine, ReportsPatternsThatNeverSettle) {
  const Pattern again = Pattern("again", op("Relu", {x})).replace([](const Match& match, Rewriter& rewriter) {
    return Values{rewriter.op("Relu", {&match[x]})};
  });
  EXPECT_THAT([&] { rewrite({again}, model_from("g (float[2] a) => (float[2] y) { y = Relu(a) }")); },
              fails_with("do not settle", "again@"));
}

TEST(Engine, NewNodesRecordTheirOrigin) {
  const Rewritten result = rewrite({gelu()}, model_from(R"(g (float[8] x) => (float[8] y)
      <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
      [div] d = Div(x, root) [erf] e = Erf(d) [add] a = Add(e, one) [mul] h = Mul(x, a) [last] y = Mul(h, half) })"));
  const Node& node = result.model.graph().nodes.front();
  EXPECT_EQ(node.name, "last");
  EXPECT_EQ(node.made_by, "gelu");
  EXPECT_THAT(node.sources, testing::UnorderedElementsAre("div", "erf", "add", "mul", "last"));
}

constexpr std::string_view two_places = R"(g (float[2] a) => (float[2] y) {
    b = Neg(a) [first] c = Neg(b) d = Relu(c) e = Neg(d) [second] y = Neg(e) })";

TEST(Engine, AStepCanBeTurnedOffWithoutRenamingTheOthers) {
  Model model = normalized(two_places);
  Plan plan;
  Engine({.disabled = {"neg-neg@first"}}, plan).rewrite(model, Phase::convert, {double_negation()});
  EXPECT_THAT(step_ids(plan), ElementsAre("off:neg-neg@first", "neg-neg@second"));
  EXPECT_EQ(formula(model), "y = Relu(Neg(Neg(a)))");
}

TEST(Engine, FuelLimitsTheSteps) {
  Model model = normalized(two_places);
  Plan plan;
  Engine({.fuel = 1}, plan).rewrite(model, Phase::convert, {double_negation()});
  EXPECT_EQ(formula(model), "y = Neg(Neg(Relu(a)))");
}

TEST(Engine, FusionTakesTheLongestFormThatIsSafe) {
  const Expr body = op("Abs", {x});
  const Pattern fusion =
      Pattern("abs-relu", optionally([](const Expr& in) { return op("Relu", {in}); }, body))
          .fuse([](const Match& match) { return match.nodes().size() == 2 ? "Long" : "Short"; });
  expect_fusion(
      {fusion},
      "g (float[2] a) => (float[2] y, float[2] c) { b = Abs(a) r = Relu(b) c = Abs(r) y = Relu(c) }",
      "y = Relu(Short_0:Abs(Long_0:Relu(Long_0:Abs(a)))); c = Short_0:Abs(Long_0:Relu(Long_0:Abs(a)))");
}

TEST(Equivalence, NamesTheOutputThatChanged) {
  const Model original =
      model_from("g (float[N,4] a) => (float[N,4] y, float[N,4] z) { y = Abs(a) z = Relu(a) }");
  const Model wrong =
      model_from("g (float[N,4] a) => (float[N,4] y, float[N,4] z) { y = Abs(a) z = Abs(a) }");
  EXPECT_THAT([&] { require_same_results(onnxruntime(), original, wrong); }, fails_with("output 'z'"));
}

TEST(Equivalence, SaysWhenItCannotCompare) {
  const Model custom = model_from("g (float[4] a) => (float[4] y) { y = local.Unknown(a) }");
  EXPECT_THAT(require_same_results(onnxruntime(), custom, custom).skipped,
              testing::HasSubstr("does not run here"));
}

class PlanFile : public testing::Test {
 protected:
  Plan load(const std::string& text) const {
    write_file(folder_.path() / "plan.json", text);
    return load_plan(folder_.path() / "plan.json");
  }

  Plan plan_{.model_fingerprint = "abc",
             .target = "onnxruntime",
             .settings = {{"processor", "any"}},
             .steps = {{"a@1", Phase::convert}, {"b@2", Phase::fuse}},
             .layers = {{.id = "conv", .precision = Precision::int8}}};
  TemporaryFolder folder_;
};

TEST_F(PlanFile, ReadsWhatEditorsSave) {
  Json json = to_json(plan_);
  json["steps"][1]["apply"] = false;
  json["layers"][0]["precision"] = "Float";
  const Plan loaded = load("\xEF\xBB\xBF// mine\r\n" + to_text(json));
  EXPECT_THAT(step_ids(loaded), ElementsAre("a@1", "off:b@2"));
  EXPECT_EQ(loaded.layers[0].precision, Precision::floating);
}

TEST_F(PlanFile, NamesTheMistake) {
  const auto loading = [&](const char* pointer, const Json& value) {
    Json json = to_json(plan_);
    json[Json::json_pointer(pointer)] = value;
    return [this, json] { load(to_text(json)); };
  };
  EXPECT_THAT(loading("/steps/0/apply", "no"), fails_with("plan.json", "\"a@1\"", "true or false"));
  EXPECT_THAT(loading("/steps/0/aply", false), fails_with("unknown key \"aply\""));
  EXPECT_THAT(loading("/layers/0/precision", "int4"), fails_with("\"conv\"", "float, int8"));
  EXPECT_THAT(loading("/version", 2), fails_with("format version is 2"));
  EXPECT_THAT([&] { load("{\n\"format\": }"); }, fails_with("line 2"));
}

TEST_F(PlanFile, AStaleStepIsAnErrorUnlessAnEditExplainsIt) {
  const Plan replanned{.steps = {plan_.steps[0]}};
  EXPECT_THAT([&] { require_no_stale_steps(plan_, replanned, Phase::fuse); }, fails_with("\"b@2\""));
  plan_.steps[0].apply = false;
  EXPECT_NO_THROW(require_no_stale_steps(plan_, replanned, Phase::fuse));
  plan_.steps[1].apply = false;
  EXPECT_THAT([&] { require_no_stale_steps(plan_, replanned, Phase::fuse); }, fails_with("\"b@2\""));
}

}  // namespace
}  // namespace planish
