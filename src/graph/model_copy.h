#pragma once

#include "graph/model.h"

namespace planish {

/// A copy of a model to edit, whose parts are looked up by those of the original.
class ModelCopy {
 public:
  explicit ModelCopy(const Model& original);

  Model& model() { return model_; }
  const Node& operator[](const Node& original) const { return *nodes_.at(&original); }
  const Value& operator[](const Value& original) const { return *values_.at(&original); }

 private:
  Model model_;
  std::unordered_map<const Node*, const Node*> nodes_;
  Model::Counterparts values_;
};

/// The node of the main graph that follows `node`, or the first one after null; null at the end.
const Node* node_after(const Model& model, const Node* node);

}  // namespace planish
