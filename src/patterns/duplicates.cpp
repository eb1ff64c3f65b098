// One operator on the same operands is computed once.

#include <ranges>

#include "graph/fingerprint.h"
#include "graph/shapes.h"
#include "patterns/families.h"

namespace planish {
namespace {

// Exporters write axes and the like anew for each node. Weights that happen to be equal stay apart.
bool is_setting(const Value& value) {
  constexpr int64_t most_elements = 64;
  const Tensor* tensor = value.constant();
  return tensor && !value.is_variable && tensor->size() <= (is_float(tensor->dtype()) ? 1 : most_elements);
}

bool interchangeable(const Value* a, const Value* b) {
  return a == b || (a && b && is_setting(*a) && is_setting(*b) && *a->constant() == *b->constant());
}

bool are_twins(const Node& a, const Node& b) {
  const auto is_present = [](const Value* output) { return output != nullptr; };
  return &a != &b && a.graph == b.graph && b.is(a.op) && !b.group &&
         std::ranges::equal(a.inputs, b.inputs, interchangeable) &&
         std::ranges::equal(a.outputs, b.outputs, {}, is_present, is_present) &&
         fingerprint(a) == fingerprint(b);
}

}  // namespace

const Node* find_twin(const Node& node, const std::function<bool(const Node&)>& eligible) {
  if (!node.domain.empty() || !node.subgraphs.empty() || node.group || is_random(node) || is_quantizer(node))
    return nullptr;
  const Value* rarest = nullptr;
  for (const Value* input : node.inputs) {
    if (input && !is_setting(*input) && (!rarest || input->uses.size() < rarest->uses.size())) rarest = input;
  }
  if (!rarest) return nullptr;
  // Looking at every use from every use would take quadratic time.
  constexpr int most_candidates = 256;
  for (const Use& use : rarest->uses | std::views::take(most_candidates)) {
    if (eligible(*use.node) && are_twins(node, *use.node)) return use.node;
  }
  return nullptr;
}

Patterns duplicate_patterns() {
  return {Pattern("merge-duplicates", any_node())
              .check([](const Match& match) {
                const Node* twin = find_twin(match.root(), std::bind_front(&Match::precedes_root, &match));
                return twin && operator_version(match.model(), *twin) ? Verdict::accept(twin)
                                                                      : Verdict::unrelated();
              })
              .replace([](const Match& match, Rewriter&) { return match.finding<const Node*>()->outputs; })};
}

}  // namespace planish
