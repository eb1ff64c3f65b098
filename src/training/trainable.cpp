#include "training/trainable.h"

#include <ranges>

#include "patterns/patterns.h"

namespace planish {
namespace {

Pattern restricted(const Pattern& pattern, bool (*allows)(const Match&)) {
  return Pattern(pattern).check(
      [=](const Match& match) { return allows(match) ? pattern.verdict(match) : Verdict::unrelated(); });
}

bool reads_constants_alone(const Match& match) {
  return std::ranges::all_of(match.root().inputs,
                             [](const Value* input) { return !input || input->constant(); });
}

bool is_one_group(const Match& match) {
  return match.root().group && std::ranges::all_of(match.nodes(), [&](const Node* node) {
           return node->group == match.root().group;
         });
}

Patterns freezing_patterns() {
  Patterns patterns;
  for (const Pattern& pattern : simplification_patterns())
    patterns.push_back(pattern.name() == "remove-dropout" ? pattern
                                                          : restricted(pattern, reads_constants_alone));
  for (const Pattern& pattern : lowering_patterns()) {
    if (pattern.name() == "fold-batch-norm") patterns.push_back(restricted(pattern, is_one_group));
  }
  return patterns;
}

EngineOptions engine_options(const Progress& progress) {
  return {.evaluator = evaluate_on(onnxruntime()), .progress = &progress};
}

bool is_own_constant(const Value* value) { return !value || (value->constant() && value->uses.size() == 1); }

}  // namespace

Plan transform_trainable(Model& model, const Patterns& convert, const Patterns& fuse,
                         const std::set<std::string>& disabled, const Progress& progress) {
  EngineOptions options = engine_options(progress);
  options.disabled = disabled;
  Plan plan;
  Engine engine(std::move(options), plan);
  engine.rewrite(model, Phase::convert, convert);
  engine.fuse(model, fuse);
  return plan;
}

void lower_trainable(Model& model, const Target& target, const Progress& progress) {
  // The user has had a say in the conversions already, and folding is left to freeze().
  const Patterns folds = lowering_patterns();
  Patterns patterns = target.lower;
  std::erase_if(patterns, [&](const Pattern& pattern) {
    return std::ranges::count(target.convert, pattern.name(), &Pattern::name) +
               std::ranges::count(folds, pattern.name(), &Pattern::name) >
           0;
  });
  Plan unrecorded;
  Engine(engine_options(progress), unrecorded).rewrite(model, Phase::lower, patterns);
}

Model freeze(Model model, const Progress& progress) {
  EngineOptions options = engine_options(progress);
  options.frozen = true;
  Plan unrecorded;
  Engine(std::move(options), unrecorded).rewrite(model, Phase::lower, freezing_patterns());
  return model;
}

std::unordered_map<std::string, const Node*> nodes_by_name(const Model& model) {
  std::unordered_map<std::string, const Node*> nodes;
  for (const Node& node : model.graph().nodes) nodes[node.name] = &node;
  return nodes;
}

const Node* folded_norm(const Node& layer, const std::unordered_map<std::string, const Node*>& frozen) {
  const Node* next = &layer;
  do {
    const auto& uses = next->output()->uses;
    if (uses.size() != 1 || !layer.group || uses[0].node->group != layer.group) return nullptr;
    next = uses[0].node;
  } while (next->is("Add") && layer.is("MatMul"));
  const auto kept = frozen.find(next->name);
  return next->is("BatchNormalization") && (kept == frozen.end() || kept->second->op != next->op) ? next
                                                                                                  : nullptr;
}

bool owns_its_parameters(const Node& node) {
  return std::ranges::all_of(node.inputs | std::views::drop(1), is_own_constant);
}

bool LayerStorage::is_its_own() const {
  return weights && is_own_constant(weights) && (!adder || is_own_constant(adder->input(bias_operand))) &&
         (!norm || owns_its_parameters(*norm));
}

LayerStorage storage_of(const Node& layer, const Kernel& frozen_layer,
                        const std::unordered_map<std::string, const Node*>& frozen) {
  LayerStorage storage{.weights = layer.inputs[1], .adder = &layer, .norm = folded_norm(layer, frozen)};
  if (const Node* maker = storage.weights->producer) {
    storage.transposed =
        maker->is("Transpose") && storage.weights->rank() == 2 && storage.weights->uses.size() == 1;
    storage.weights = storage.transposed ? maker->inputs[0] : nullptr;
  }
  if (layer.is("MatMul")) {
    storage.adder = nullptr;
    if (!frozen_layer.bias_add) return storage;
    const Use& use = layer.output()->uses[0];
    if (use.node->is("Add")) {
      storage.adder = use.node;
      storage.bias_operand = 1 - use.operand;
    } else if (!storage.norm) {
      storage.weights = nullptr;
    }
  }
  return storage;
}

}  // namespace planish
