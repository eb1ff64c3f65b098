#include "graph/fingerprint.h"

#include "base/parallel.h"

namespace planish {
namespace {

struct AttributeHasher {
  Hasher& hasher;

  void operator()(std::monostate /*kept_in_extras*/) const {}
  void operator()(float value) const { hasher.add(std::as_bytes(std::span(&value, 1))); }
  void operator()(const std::vector<float>& values) const { hasher.add(std::as_bytes(std::span(values))); }
  template <typename T>
  void operator()(const std::vector<T>& values) const {
    for (const T& value : values) hasher.add(value);
  }
  template <typename T>
  void operator()(const T& value) const {
    hasher.add(value);
  }
};

}  // namespace

Digest fingerprint(const Operation& operation) {
  Hasher hasher;
  hasher.add(operation.domain).add(operation.op);
  for (const Attribute& attribute : operation.attributes) {
    hasher.add(attribute.name).add(attribute.extras);
    std::visit(AttributeHasher{hasher}, attribute.data);
  }
  return hasher.digest();
}

Fingerprints::Fingerprints(const Model& model) {
  Values initializers;
  for (const Graph* graph : all_graphs(model.graph())) {
    for (const Value& value : graph->values) {
      if (value.initializer) initializers.push_back(&value);
    }
  }
  std::vector<Digest> digests(initializers.size());
  parallel_for(initializers.size(), [&](size_t index, size_t) {
    digests[index] = Hasher().add(*initializers[index]->initializer).digest();
  });
  for (size_t index = 0; index < digests.size(); ++index) digests_[initializers[index]] = digests[index];
  model_ = add_graph(model, model.graph(), {});
}

Digest Fingerprints::add_graph(const Model& model, const Graph& graph, const Digest& scope) {
  int64_t position = 0;
  for (const Value* input : graph.inputs)
    digests_.try_emplace(input, Hasher().add(scope).add(position++).digest());
  for (const Value& value : graph.values) {
    // A sparse initializer, which lives in the graph's extras.
    if (!value.producer && !digests_.contains(&value))
      digests_[&value] = Hasher().add(graph.extras).add(value.name).digest();
  }
  for (const Node& node : graph.nodes) {
    Hasher hasher;
    const auto opset = model.opsets.find(node.domain);
    hasher.add(fingerprint(node)).add(opset == model.opsets.end() ? 0 : opset->second);
    // The operator may be a local function, which lives in the model's extras.
    if (!node.domain.empty()) hasher.add(model.extras);
    for (const Value* input : node.inputs) hasher.add(input ? of(*input) : Digest{});
    for (const Subgraph& subgraph : node.subgraphs) {
      hasher.add(subgraph.attribute);
      hasher.add(add_graph(model, *subgraph.graph, hasher.digest()));
    }
    hasher.add(std::ssize(node.outputs));
    for (const Value* output : node.outputs) digests_[output] = hasher.add("output").digest();
  }
  Hasher outputs;
  for (const Value* output : graph.outputs) outputs.add(of(*output));
  return outputs.digest();
}

}  // namespace planish
