// An operator that a target lacks becomes simpler ones.

#include "graph/function_body.h"
#include "patterns/operands.h"
#include "patterns/patterns.h"

namespace planish {
namespace {

Values copy_body(const Match& match, Rewriter& rewriter) {
  const Graph& body = match.finding<Model>().graph();
  Model::Counterparts copies{{nullptr, nullptr}};
  auto input = body.inputs.begin();
  for (const Value* given : match.root().inputs) {
    if (given) copies[*input++] = given;
  }
  for (const Node& node : body.nodes) {
    Values inputs;
    for (const Value* own : node.inputs) inputs.push_back(copies.at(own));
    const Node& copy =
        rewriter.node({.op = node.op, .attributes = node.attributes}, inputs, node.outputs.size());
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (node.outputs[index]) copies[node.outputs[index]] = copy.outputs[index];
    }
  }
  Values results;
  auto output = body.outputs.begin();
  for (const Value* wanted : match.root().outputs) results.push_back(wanted ? copies.at(*output++) : nullptr);
  return results;
}

}  // namespace

Pattern spell_out_operator(std::function<bool(const Node&, int64_t opset)> wanted) {
  return Pattern("spell-out-operator", any_node())
      .check([wanted = std::move(wanted)](const Match& match) {
        if (!wanted(match.root(), match.opset())) return Verdict::unrelated();
        std::optional<Model> body = function_body(match.model(), match.root());
        const auto nests = [](const Node& node) { return !node.subgraphs.empty(); };
        if (!body || std::ranges::any_of(body->graph().nodes, nests))
          return Verdict::refuse(Why::unsupported_type, "ONNX has no flat definition of it for these types");
        return Verdict::accept(std::move(*body));
      })
      .replace(copy_body);
}

Pattern split_hard_swish() {
  const Capture x{"x"};
  return Pattern("split-hard-swish", op("HardSwish", {x}))
      .replace([=](const Match& match, Rewriter& rewriter) {
        const Value* gate = rewriter.op("HardSigmoid", {&match[x]}, {{"alpha", 1.0F / 6}, {"beta", 0.5F}});
        return Values{rewriter.op("Mul", {&match[x], gate})};
      });
}

}  // namespace planish
