#include "hardware/description.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace planish {

Json to_json(const Description& description) {
  const Arithmetic& arithmetic = description.arithmetic;
  return {{"target", description.target},
          {"version", description.version},
          {"processor", to_string(description.processor)},
          {"opset", description.opset},
          {"activation_type", to_string(arithmetic.activation_type)},
          {"weight_limit", arithmetic.weight_limit},
          {"depthwise_weight_limit", arithmetic.depthwise_weight_limit}};
}

Json to_json(const Finding& finding) {
  return {{"severity", finding.severity == Finding::Severity::error ? "error" : "warning"},
          {"node", finding.node},
          {"op", finding.op},
          {"problem", finding.problem},
          {"remedy", finding.remedy}};
}

std::string to_message(const Finding& finding, std::string_view target, std::string_view model) {
  return fmt::format("{} cannot run '{}': {}{}; {}. `planish check` lists every such node", target, model,
                     finding.node.empty() ? "" : fmt::format("{} node '{}': ", finding.op, finding.node),
                     finding.problem, finding.remedy);
}

}  // namespace planish
