#pragma once

#include "targets/target.h"

// A trainable model has variables: the parameters of a PyTorch module. Rewrites keep them in the computation,
// so BatchNorm stays a node of its own, and a Dropout whose rate is a variable stands for whatever the module
// only does in training.

namespace planish {

/// Converts and fuses, and returns the steps.
Plan transform_trainable(Model& model, const Patterns& convert, const Patterns& fuse,
                         const std::set<std::string>& disabled, const Progress& progress);

/// Applies what the target does between fusing and quantizing, as far as the variables allow.
void lower_trainable(Model& model, const Target& target, const Progress& progress);

/// The model as it runs once training has ended: what depends on variables alone is computed, the BatchNorm
/// of a group is folded, and Dropout is gone. All other nodes and values are there under the same names.
Model freeze(Model model, const Progress& progress);

/// The nodes of a model's main graph, by name.
std::unordered_map<std::string, const Node*> nodes_by_name(const Model& model);

/// The BatchNorm after a layer of the trainable model that `frozen` has folded into it; null if there is
/// none.
const Node* folded_norm(const Node& layer, const std::unordered_map<std::string, const Node*>& frozen);

/// Where a layer of a trainable model keeps its numbers.
struct LayerStorage {
  /// Null if they are computed.
  const Value* weights = nullptr;
  bool transposed = false;
  /// The node that has, or could have, the bias as this operand. Null for a MatMul without one.
  const Node* adder = nullptr;
  size_t bias_operand = 2;
  const Node* norm = nullptr;

  /// Whether changing them changes this layer alone.
  bool is_its_own() const;
};

LayerStorage storage_of(const Node& layer, const Kernel& frozen_layer,
                        const std::unordered_map<std::string, const Node*>& frozen);

/// Whether all of a node's operands but the first are constants that nothing else reads.
bool owns_its_parameters(const Node& node);

}  // namespace planish
