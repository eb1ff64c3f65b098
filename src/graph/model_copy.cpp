#include "graph/model_copy.h"

namespace planish {

ModelCopy::ModelCopy(const Model& original) : model_(original) {
  const auto pair_up = [&](const Values& from, const Values& to) {
    for (size_t index = 0; index < from.size(); ++index) values_[from[index]] = to[index];
  };
  const auto originals = all_nodes(original.graph());
  const auto copies = all_nodes(model_.graph());
  for (size_t index = 0; index < copies.size(); ++index) {
    nodes_[originals[index]] = copies[index];
    pair_up(originals[index]->inputs, copies[index]->inputs);
    pair_up(originals[index]->outputs, copies[index]->outputs);
  }
}

const Node* node_after(const Model& model, const Node* node) {
  const auto& nodes = model.graph().nodes;
  const auto next = node ? std::next(std::list<Node>::const_iterator(node->position)) : nodes.begin();
  return next == nodes.end() ? nullptr : &*next;
}

}  // namespace planish
