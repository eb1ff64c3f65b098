#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/files.h"
#include "graph/graph.h"

namespace planish {

/// The names in use in one namespace of a model.
class Names {
 public:
  /// Takes `name` even if it is in use, as a file may do in sibling graphs.
  void take(const std::string& name) { ++holders_[name]; }
  /// Takes `wanted`, or else the first free one of wanted_2, wanted_3...
  std::string take_unique(const std::string& wanted);
  void release(const std::string& name);
  bool contains(const std::string& name) const { return holders_.contains(name); }

 private:
  std::unordered_map<std::string, int> holders_;
  std::unordered_map<std::string, int> last_suffix_;
};

/// What a model holds besides its graph.
struct ModelHeader {
  int64_t ir_version = 0;
  /// By domain; ONNX's own is "".
  std::map<std::string, int64_t> opsets;
  Metadata metadata;
  /// Includes the local functions.
  std::string extras;
  /// The file that the model came from, then its weight files.
  std::vector<Path> files;

  /// The version of ONNX's own operators.
  int64_t opset() const;
  /// What messages call the model.
  std::string label() const;
};

/// An ONNX model with use-def links. Copies share their weights, so they are cheap.
class Model : public ModelHeader {
 public:
  explicit Model(ModelHeader header = {});
  Model(const Model& other);
  Model(Model&&) = default;
  Model& operator=(const Model& other);
  Model& operator=(Model&&) = default;
  ~Model() = default;

  const Graph& graph() const { return *graph_; }

  /// The inputs that a caller must give, the outputs, and the metadata.
  Signature signature() const;

  /// For members that are not links or names; those change through the functions below.
  template <typename Part>
  Part& edit(const Part& part) {
    return const_cast<Part&>(part);
  }

  /// A value with no producer yet. Its name is taken as it is.
  Value& add_value(const Graph& graph, const std::string& name);
  const Value* add_constant(const Graph& graph, const std::string& wanted_name, Tensor tensor);
  void add_input(const Value& value);
  void set_outputs(const Graph& graph, const Values& outputs);

  /// Inserts a node before `before`, or at the end. Its name is taken as it is, and it adopts `outputs`.
  const Node& add_node(const Graph& graph, const Node* before, Operation operation, Values inputs,
                       Values outputs);
  /// The same with fresh names, derived from the operation's, and `output_count` new values.
  const Node& emit(const Graph& graph, const Node* before, Operation operation, Values inputs,
                   size_t output_count = 1);
  Graph& add_subgraph(const Node& node, std::string attribute, bool listed = false);

  /// Maps values, of this model or another, to the ones that stand for them here.
  using Counterparts = std::unordered_map<const Value*, const Value*>;
  /// Copies a node with its nested graphs and results, and adds those results to `counterparts`.
  /// It reads the counterparts of its inputs, or the inputs themselves where they have none.
  const Node& copy_node(const Node& node, const Graph& to, const Node* before, Counterparts& counterparts);

  void set_input(const Node& node, size_t operand, const Value* value);
  /// Leaves graph outputs alone.
  void replace_uses(const Value& from, const Value& to);
  /// Puts `to` in the place of the graph output `from`, under its name and declaration.
  void move_output(const Value& from, const Value& to);

  /// Each takes `wanted` if that is free, and otherwise a name derived from it.
  void rename(const Value& value, const std::string& wanted);
  void rename(const Node& node, const std::string& wanted);

  /// Removes those candidates that are unused constants or results of an unused node, then all that only they
  /// used. Only parts of `graph` itself, and graphs nested in removed nodes, go. Returns the addresses that
  /// the removed nodes and values had.
  std::unordered_set<const void*> erase_unused(const Graph* graph, Values candidates);
  /// Removes everything that no output depends on, inputs excepted.
  void erase_unused();

 private:
  Value& copy_value(const Value& value, const Graph& to);
  void copy_graph(const Graph& from, Graph& to, Counterparts& counterparts);
  void detach(const Node& node);

  std::unique_ptr<Graph> graph_;
  Names value_names_;
  Names node_names_;
  size_t next_value_id_ = 0;
};

/// The values of every graph, by name.
std::unordered_map<std::string, const Value*> values_by_name(const Model& model);

/// Throws if a link is one-sided, or a value is read where it does not exist yet. For tests and checked runs.
void check_links(const Model& model);

}  // namespace planish
