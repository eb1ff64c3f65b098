#pragma once

#include <unordered_set>

#include "graph/model.h"
#include "runtime/runtime.h"

namespace planish {

/// Runs a model on a few samples a piece at a time, so that each layer can be changed before it runs. Only
/// the tensors that later nodes still need are kept, and quantized ones as their 8-bit codes.
class Replay {
 public:
  Replay(const Runtime& runtime, const std::vector<Port>& inputs, const std::vector<Feed>& feeds);

  /// The value for each sample. `model` may differ from call to call in the constants of nodes that have not
  /// run yet.
  std::vector<Tensor> compute(const Model& model, const Value& value);

  bool has_run(const Node& node) const { return done_.contains(node.name); }

 private:
  std::vector<const Node*> pending_nodes(const Value& value, Values& read) const;
  bool is_needed(const Value& value) const;

  const Runtime& runtime_;
  size_t samples_;
  std::map<std::string, std::vector<Tensor>> kept_;
  std::unordered_set<std::string> done_;
};

}  // namespace planish
