#include "graph/graph.h"

#include <unordered_set>

namespace planish {
namespace {

void collect_nodes(const Graph& graph, std::vector<const Node*>& nodes) {
  for (const Node& node : graph.nodes) {
    for (const Subgraph& subgraph : node.subgraphs) collect_nodes(*subgraph.graph, nodes);
    nodes.push_back(&node);
  }
}

}  // namespace

std::optional<int64_t> Value::rank() const {
  if (!type.dims) return std::nullopt;
  return std::ssize(*type.dims);
}

std::optional<int64_t> Value::size(int64_t axis) const {
  const int64_t axes = rank().value_or(0);
  if (axis < -axes || axis >= axes) return std::nullopt;
  const Dim& dim = (*type.dims)[axis < 0 ? axis + axes : axis];
  return dim.is_fixed() ? std::optional(dim.size) : std::nullopt;
}

Attributes with(Attributes attributes, std::string name, Attribute::Data data) {
  std::erase_if(attributes, [&](const Attribute& attribute) { return attribute.name == name; });
  attributes.push_back({std::move(name), std::move(data)});
  return attributes;
}

std::vector<const Node*> all_nodes(const Graph& graph) {
  std::vector<const Node*> nodes;
  collect_nodes(graph, nodes);
  return nodes;
}

std::vector<const Graph*> all_graphs(const Graph& graph) {
  std::vector<const Graph*> graphs{&graph};
  for (size_t next = 0; next < graphs.size(); ++next) {
    for (const Node& node : graphs[next]->nodes) {
      for (const Subgraph& subgraph : node.subgraphs) graphs.push_back(subgraph.graph.get());
    }
  }
  return graphs;
}

Values dependencies(const Node& node) {
  Values values = node.inputs;
  std::erase(values, nullptr);
  for (const Subgraph& subgraph : node.subgraphs) {
    Values read = subgraph.graph->outputs;
    for (const Node& inner : subgraph.graph->nodes)
      std::ranges::copy(dependencies(inner), back_inserter(read));
    std::unordered_set<const Value*> seen;
    for (const Value* value : read) {
      if (value->graph != subgraph.graph.get() && seen.insert(value).second) values.push_back(value);
    }
  }
  return values;
}

}  // namespace planish
