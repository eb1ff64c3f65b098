#include "patterns/cases.h"

#include <fmt/ranges.h>

#include <regex>

#include "graph/normalize.h"

namespace planish {

std::string graph(std::string_view inputs, std::string_view output_type, std::string_view nodes) {
  static const std::regex literal(R"(([(,] ?)(\w+(?:\[[\d,]*\])?)(\{[^}]*\}))");
  std::vector<std::string> constants;
  std::string body;
  std::string remaining(nodes);
  for (std::smatch found; std::regex_search(remaining, found, literal); remaining = found.suffix()) {
    const std::string name = fmt::format("literal{}", constants.size());
    constants.push_back(fmt::format("{} {} = {}", found.str(2), name, found.str(3)));
    body += found.prefix().str() + found.str(1) + name;
  }
  return fmt::format("g ({}) => ({} y) <{}> {{ {}{} }}", inputs, output_type, fmt::join(constants, ", "),
                     body, remaining);
}

void expect_simplified(const std::string& text, std::string_view formula, int64_t opset) {
  SCOPED_TRACE(text);
  expect_rewrite(simplification_patterns(), text, fmt::format("y = {}", formula), opset);
}

void expect_kept(const std::string& text, int64_t opset) {
  SCOPED_TRACE(text);
  expect_untouched(simplification_patterns(), text, opset);
}

void expect_refused(const std::string& text, Why why, std::string_view message, int64_t opset) {
  SCOPED_TRACE(text);
  expect_refusal(simplification_patterns(), text, why, message, opset);
}

Rewritten through_all_phases(const Model& model) {
  Rewritten result{normalize(model, model.opset()).model};
  Engine engine({.evaluator = evaluate_on(onnxruntime()), .checked = true}, result.plan);
  Patterns patterns = simplification_patterns();
  engine.rewrite(result.model, Phase::convert, patterns);
  engine.fuse(result.model, fusion_patterns());
  std::ranges::move(lowering_patterns(), back_inserter(patterns));
  engine.rewrite(result.model, Phase::lower, patterns);
  return result;
}

}  // namespace planish
