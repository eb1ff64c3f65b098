#pragma once

#include "rewrite/pattern.h"

namespace planish {

/// The one door through which a pattern changes a model. New nodes go before the match's root, join the
/// match's group, record where they came from, and have their types inferred at once.
class Rewriter {
 public:
  Rewriter(Model& model, const Match& match);

  /// One of ONNX's operators. The node that yields the replacement takes over the root's name.
  const Value* op(const std::string& name, Values inputs, Attributes attributes = {});
  const Node& node(Operation operation, Values inputs, size_t output_count);

  /// A matched node again, under its name and with other inputs.
  const Value* redo(const Node& original, Values inputs) {
    return redo(original, std::move(inputs), original.attributes);
  }
  const Value* redo(const Node& original, Values inputs, Attributes attributes);

  const Value* constant(Tensor tensor);
  /// The same under the name of a constant that it supersedes, if that falls out of use.
  const Value* constant(Tensor tensor, const Value& superseded);
  const Value* scalar(double number, DType dtype) { return constant(Tensor::scalar(number).cast(dtype)); }

  const Value* integers(const std::vector<int64_t>& numbers) { return constant(Tensor::vector(numbers)); }

  /// Copies in the nodes of one of the root's nested graphs, which has no inputs, and returns its outputs.
  Values inline_graph(const Graph& graph);

  /// For the engine: why `results` cannot stand in for the root's, if they cannot.
  std::optional<std::string> type_conflict(const Values& results) const;
  /// For the engine: a variable that the match reads and `results` do not; null if there is none.
  const Value* lost_variable(const Values& results) const;
  /// For the engine: whether applying `results` would only put an Identity in the place of an Identity.
  bool changes_nothing(const Values& results) const;
  /// For the engine: removes what was added.
  void discard();
  /// For the engine: puts `results` in the place of the root's, and removes what falls out of use.
  /// Returns the first new node that remains.
  const Node* commit(Values results);

 private:
  bool can_become_output(const Value& value) const;
  Values added_values() const;

  Model& model_;
  const Node& root_;
  const Graph& graph_;
  std::shared_ptr<const Group> group_;
  std::string pattern_;
  Values variables_;
  bool derives_from_variables_;
  std::vector<std::string> sources_;
  /// The nodes and values added, with the names that they should get once those are free.
  std::vector<std::pair<const Node*, std::string>> nodes_;
  std::vector<std::pair<const Value*, std::string>> values_;
};

}  // namespace planish
