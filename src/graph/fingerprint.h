#pragma once

#include "base/hash.h"
#include "graph/model.h"

namespace planish {

/// Digests of how values are computed: of the operators, attributes and weights upstream, and of which inputs
/// they read. Names inside the graph play no part, so a value keeps its digest when the rest of the model
/// changes.
class Fingerprints {
 public:
  explicit Fingerprints(const Model& model);

  const Digest& of(const Value& value) const { return digests_.at(&value); }
  /// Covers all the outputs.
  const Digest& of_model() const { return model_; }

 private:
  Digest add_graph(const Model& model, const Graph& graph, const Digest& scope);

  std::unordered_map<const Value*, Digest> digests_;
  Digest model_;
};

/// Of a node's operator and attributes.
Digest fingerprint(const Operation& operation);

}  // namespace planish
