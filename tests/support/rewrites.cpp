#include "support/rewrites.h"

#include <gmock/gmock.h>

#include "graph/io.h"
#include "graph/normalize.h"
#include "rewrite/equivalence.h"

namespace planish {
namespace {

Engine checked_engine(Plan& plan) {
  return Engine({.evaluator = evaluate_on(onnxruntime()), .checked = true}, plan);
}

std::vector<std::string> port_names(const Model& model) {
  std::vector<std::string> names;
  for (const Signature signature = model.signature();
       const auto* ports : {&signature.inputs, &signature.outputs}) {
    for (const Port& port : *ports) names.push_back(port.name);
  }
  return names;
}

}  // namespace

Rewritten rewrite(const Patterns& patterns, const Model& model, Phase phase) {
  Rewritten result{normalize(model, model.opset()).model};
  if (phase == Phase::fuse) {
    checked_engine(result.plan).fuse(result.model, patterns);
  } else {
    checked_engine(result.plan).rewrite(result.model, phase, patterns);
    Plan second;
    Model again = normalize(result.model, model.opset()).model;
    checked_engine(second).rewrite(again, phase, patterns);
    EXPECT_THAT(second.steps, testing::IsEmpty()) << "a second run changed " << formula(result.model);
  }
  check_model(result.model);
  EXPECT_EQ(port_names(result.model), port_names(model));
  EXPECT_EQ(require_same_results(onnxruntime(), model, result.model).skipped, "");
  return result;
}

void expect_rewrite(const Patterns& patterns, std::string_view text, std::string_view expected,
                    int64_t opset) {
  const Rewritten result = rewrite(patterns, model_from(text, opset));
  EXPECT_EQ(formula(result.model), expected);
  EXPECT_FALSE(result.plan.steps.empty());
}

void expect_fusion(const Patterns& patterns, std::string_view text, std::string_view expected,
                   int64_t opset) {
  EXPECT_EQ(formula(rewrite(patterns, model_from(text, opset), Phase::fuse).model), expected);
}

void expect_untouched(const Patterns& patterns, std::string_view text, int64_t opset) {
  Model model = normalized(text, opset);
  Plan plan;
  checked_engine(plan).rewrite(model, Phase::convert, patterns);
  EXPECT_TRUE(plan.steps.empty()) << formula(model);
  EXPECT_TRUE(plan.refusals.empty()) << plan.refusals.front().message;
}

void expect_refusal(const Patterns& patterns, std::string_view text, Why why, std::string_view message,
                    int64_t opset) {
  Model model = normalized(text, opset);
  Plan plan;
  checked_engine(plan).rewrite(model, Phase::convert, patterns);
  EXPECT_TRUE(plan.steps.empty()) << formula(model);
  ASSERT_EQ(plan.refusals.size(), 1);
  EXPECT_EQ(to_string(plan.refusals[0].why), to_string(why));
  EXPECT_THAT(plan.refusals[0].message, testing::HasSubstr(message));
}

}  // namespace planish
