#pragma once

#include <unordered_map>

#include "graph/model.h"
#include "runtime/runtime.h"

namespace planish {

/// Finds the parts of a model that a runtime named its kernels after. Refers to the model.
class LayerNames {
 public:
  explicit LayerNames(const Model& model);

  /// At most one is set.
  struct Namesake {
    const Node* node = nullptr;
    const Value* value = nullptr;
  };
  Namesake namesake(std::string_view given) const;

  /// The node that the user would know each kernel by; null for what the runtime added.
  std::vector<const Node*> sources(const std::vector<Layer>& layers) const;

  /// The layer that a compiler's message is about; null if it names none.
  const Node* mentioned_in(std::string_view message) const;

 private:
  const Node* source(const Layer& layer) const;
  std::unordered_map<std::string_view, const Node*> nodes_;
  std::unordered_map<std::string_view, const Value*> values_;
};

}  // namespace planish
