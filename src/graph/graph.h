#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/signature.h"
#include "graph/term.h"

// The parts of a graph. They point to each other through const pointers: only their Model changes them.
// A member called `extras` holds, serialized, the fields of the ONNX message that Planish does not interpret.

namespace planish {

struct Graph;
struct Node;

struct Use {
  const Node* node;
  size_t operand;
  bool operator==(const Use&) const = default;
};

/// A tensor that flows through the graph: an input, an initializer, or a node's result.
struct Value {
  std::string name;
  /// Kept by a copy of the model.
  size_t id = 0;
  /// As declared, until shapes are inferred.
  TensorType type;
  /// The elements of a short integer tensor, as far as inference knows them.
  std::optional<Terms> elements;
  std::optional<Tensor> initializer;
  /// A constant that training may yet change, or one that was computed from such a constant.
  bool is_variable = false;

  const Graph* graph = nullptr;
  const Node* producer = nullptr;
  /// Includes nodes of nested graphs.
  std::vector<Use> uses;
  bool is_input = false;
  /// How many graph outputs this is.
  int output_count = 0;

  /// The ValueInfoProto, without its name, where the file declared one.
  std::optional<std::string> declaration;
  /// The inferred TypeProto of a sequence, map or optional.
  std::string container_type;
  std::string initializer_extras;
  std::list<Value>::iterator position;

  /// Null unless the value is an initializer that no caller can override.
  const Tensor* constant() const { return initializer && !is_input ? &*initializer : nullptr; }
  bool is_output() const { return output_count > 0; }
  bool is_used() const { return !uses.empty() || is_output(); }
  std::optional<int64_t> rank() const;
  /// The size of an axis, which may count from the end; empty unless it is known and fixed.
  std::optional<int64_t> size(int64_t axis) const;
};

using Values = std::vector<const Value*>;

struct Attribute {
  /// std::monostate stands for the kinds that stay in `extras`, such as sparse tensors and types.
  using Data = std::variant<std::monostate, int64_t, float, std::string, Tensor, std::vector<int64_t>,
                            std::vector<float>, std::vector<std::string>>;
  std::string name;
  Data data;
  std::string extras;
};

using Attributes = std::vector<Attribute>;

/// Sets an attribute, whether or not it was there.
Attributes with(Attributes attributes, std::string name, Attribute::Data data);

struct Subgraph {
  std::string attribute;
  std::unique_ptr<Graph> graph;
  /// The attribute is a list of graphs, each of which has an entry.
  bool listed = false;
  /// Of the attribute.
  std::string extras;
};

/// Nodes that a target runs as one unit. Only the results of the last one are used outside.
struct Group {
  std::string name;  ///< "FusedConvBNAct_3"
  std::string kind;  ///< "FusedConvBNAct"
};

/// What a node does, apart from where it stands.
struct Operation {
  std::string op;
  Attributes attributes;
  /// Empty for ONNX's own operators.
  std::string domain;
  std::string name;
  std::string extras;
  std::shared_ptr<const Group> group;
  /// The pattern that made the node, and the names of the file's nodes that it stands for.
  std::string made_by;
  std::vector<std::string> sources;
};

struct Node : Operation {
  /// Null where an optional input or output is left out.
  Values inputs;
  Values outputs;
  /// Where each input lists this use of it, so that it can be dropped in constant time.
  std::vector<size_t> use_positions;
  std::vector<Subgraph> subgraphs;
  const Graph* graph = nullptr;
  std::list<Node>::iterator position;
  /// The last sweep of the pattern engine that came past.
  size_t sweep = 0;

  /// Whether this is ONNX's own operator of that name.
  bool is(std::string_view onnx_op) const { return op == onnx_op && domain.empty(); }
  const Value* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  const Value* output(size_t index = 0) const { return index < outputs.size() ? outputs[index] : nullptr; }
  const Tensor* constant_input(size_t index) const {
    return input(index) ? input(index)->constant() : nullptr;
  }

  /// Null if the attribute is absent or of another type.
  template <typename T>
  const T* find(std::string_view attribute_name) const {
    for (const Attribute& attribute : attributes) {
      if (attribute.name == attribute_name) return std::get_if<T>(&attribute.data);
    }
    return nullptr;
  }
  template <typename T>
  T get(std::string_view attribute_name, const std::type_identity_t<T>& fallback) const {
    const T* found = find<T>(attribute_name);
    return found ? *found : fallback;
  }
};

struct Graph {
  std::string name;
  /// Each node comes after those whose results it, or a graph inside it, reads.
  std::list<Node> nodes;
  std::list<Value> values;
  Values inputs;
  Values outputs;
  /// The node that holds this graph; null for the main graph.
  const Node* parent = nullptr;
  std::string extras;
};

/// Every node in order; those of a nested graph come before the node that holds them.
std::vector<const Node*> all_nodes(const Graph& graph);

/// The graph and those nested in it.
std::vector<const Graph*> all_graphs(const Graph& graph);

/// A node's inputs, and the outer values that its nested graphs read.
Values dependencies(const Node& node);

}  // namespace planish
