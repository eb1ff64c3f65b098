#include "deploy/layer_names.h"

#include <utility>

namespace planish {
namespace {

constexpr int longest_fusion = 4;

bool converts(const Node& node) {
  return node.is("QuantizeLinear") || node.is("DequantizeLinear") || node.name.ends_with("/divide");
}

// The layer that a conversion is for: the one that reads it, or at an output the one before it.
const Node* past_conversions(const Node* node) {
  const Node* later = node;
  while (converts(*later) && !later->output()->uses.empty()) later = later->output()->uses[0].node;
  if (!converts(*later)) return later;
  while (node && converts(*node)) node = node->inputs[0]->producer;
  return node;
}

// The nearest node after `before` that a kernel such as SkipLayerNormalization ends in, and no other has.
const Node* fused_after(const Node& before, const Layer& layer, const std::vector<const Node*>& taken) {
  std::vector<const Node*> candidates{&before};
  for (int depth = 0; depth <= longest_fusion; ++depth) {
    for (const Node* candidate : std::exchange(candidates, {})) {
      if (layer.op.ends_with(candidate->op) && std::ranges::count(taken, candidate) == 0) return candidate;
      for (const Use& use : candidate->output() ? candidate->output()->uses : std::vector<Use>{})
        candidates.push_back(use.node);
    }
  }
  return nullptr;
}

}  // namespace

LayerNames::LayerNames(const Model& model) {
  for (const Value& value : model.graph().values) values_[value.name] = &value;
  for (const Node& node : model.graph().nodes) nodes_[node.name] = &node;
}

// Runtimes name what they fuse after a node or a tensor, with something added.
LayerNames::Namesake LayerNames::namesake(std::string_view given) const {
  for (std::string_view name = given; !name.empty(); name.remove_suffix(1)) {
    if (name.size() < given.size() && std::isalnum(static_cast<unsigned char>(given[name.size()]))) continue;
    if (const auto node = nodes_.find(name); node != nodes_.end()) return {.node = node->second};
    if (const auto value = values_.find(name); value != values_.end()) return {.value = value->second};
  }
  return {};
}

const Node* LayerNames::source(const Layer& layer) const {
  const auto [node, value] = namesake(layer.name);
  if (node) return past_conversions(node);
  if (!value || !value->producer) return nullptr;
  // A kernel that is named after its result may have taken in an activation, and stands for the layer before.
  std::vector<const Node*> candidates{value->producer};
  for (int depth = 0; depth < longest_fusion; ++depth) {
    for (const Node* candidate : std::exchange(candidates, {})) {
      if (layer.op.ends_with(candidate->op)) return past_conversions(candidate);
      for (const Value* input : candidate->inputs) {
        if (input && input->producer) candidates.push_back(input->producer);
      }
    }
  }
  return past_conversions(value->producer);
}

const Node* LayerNames::mentioned_in(std::string_view message) const {
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '/'; };
  std::pair<std::pair<size_t, int64_t>, const Node*> first{{SIZE_MAX, 0}, nullptr};
  for (const auto& [name, node] : nodes_) {
    for (size_t at = message.find(name, 1); at != std::string_view::npos; at = message.find(name, at + 1)) {
      const size_t end = at + name.size();
      if (is_letter(message[at - 1]) || (end < message.size() && is_letter(message[end]))) continue;
      // A plain word counts only where a name must stand.
      const std::string_view before = message.substr(0, at);
      const bool is_word = std::ranges::all_of(name, [](unsigned char c) { return std::isalpha(c); }) ||
                           std::ranges::all_of(name, [](unsigned char c) { return std::isdigit(c); });
      if (is_word && !before.ends_with("node '") && !before.ends_with("node ") && !before.ends_with("Node["))
        continue;
      first = std::min(first, {{at, -std::ssize(name)}, node});
    }
  }
  return first.second ? past_conversions(first.second) : nullptr;
}

std::vector<const Node*> LayerNames::sources(const std::vector<Layer>& layers) const {
  std::vector<const Node*> found(layers.size());
  std::ranges::transform(layers, found.begin(), [&](const Layer& layer) { return source(layer); });
  const Node* last = nullptr;
  for (size_t index = 0; index < layers.size(); ++index) {
    const Layer& layer = layers[index];
    // The runtime adds reshapes, transposes and conversions of its own.
    const bool computes =
        layer.op != "Reshape" && layer.op != "Transpose" && !layer.op.ends_with("uantizeLinear");
    if (!found[index] && last && computes) found[index] = fused_after(*last, layer, found);
    if (found[index]) last = found[index];
  }
  return found;
}

}  // namespace planish
