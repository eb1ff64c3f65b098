#include "rewrite/rewriter.h"

#include <utility>

#include "base/error.h"
#include "graph/shapes.h"

namespace planish {
namespace {

bool contradict(const TensorType& a, const TensorType& b) {
  if (a.dtype != DType::undefined && b.dtype != DType::undefined && a.dtype != b.dtype) return true;
  return a.dims && b.dims && !std::ranges::equal(*a.dims, *b.dims, [](const Dim& x, const Dim& y) {
           return !x.is_fixed() || !y.is_fixed() || x.size == y.size;
         });
}

std::string describe(const TensorType& type) {
  return fmt::format("{} {}", to_string(type.dtype), type.dims ? to_string(*type.dims) : "of unknown rank");
}

}  // namespace

Rewriter::Rewriter(Model& model, const Match& match)
    : model_(model),
      root_(match.root()),
      graph_(*root_.graph),
      group_(match.group()),
      pattern_(match.pattern().name()),
      variables_(match.variables()),
      derives_from_variables_(!match.keeps_variables() && !variables_.empty()) {
  // A long chain that is merged link by link would otherwise copy an ever longer list.
  constexpr size_t most_sources = 32;
  for (const Node* node : match.nodes()) {
    for (const std::string& source : node->made_by.empty() ? std::vector{node->name} : node->sources) {
      if (sources_.size() < most_sources) sources_.push_back(source);
    }
  }
}

const Node& Rewriter::node(Operation operation, Values inputs, size_t output_count) {
  const std::string wanted_name = std::exchange(operation.name, root_.name + "/" + operation.op);
  operation.group = group_;
  operation.made_by = pattern_;
  operation.sources = sources_;
  const Node& added = model_.emit(graph_, &root_, std::move(operation), std::move(inputs), output_count);
  infer_node(model_, added);
  nodes_.emplace_back(&added, wanted_name);
  return added;
}

const Value* Rewriter::op(const std::string& name, Values inputs, Attributes attributes) {
  return node({.op = name, .attributes = std::move(attributes)}, std::move(inputs), 1).output();
}

const Value* Rewriter::redo(const Node& original, Values inputs, Attributes attributes) {
  Operation operation = original;
  operation.attributes = std::move(attributes);
  return node(std::move(operation), std::move(inputs), original.outputs.size()).output();
}

const Value* Rewriter::constant(Tensor tensor) {
  const Value* added = model_.add_constant(graph_, root_.name + "/constant", std::move(tensor));
  model_.edit(*added).is_variable = derives_from_variables_;
  values_.emplace_back(added, "");
  return values_.back().first;
}

const Value* Rewriter::constant(Tensor tensor, const Value& superseded) {
  const Value* value = constant(std::move(tensor));
  values_.back().second = superseded.name;
  return value;
}

Values Rewriter::inline_graph(const Graph& graph) {
  Model::Counterparts counterparts;
  for (const Value& value : graph.values) {
    if (value.constant()) counterparts[&value] = constant(*value.constant(), value);
  }
  for (const Node& inner : graph.nodes) {
    const Node& copy = model_.copy_node(inner, graph_, &root_, counterparts);
    for (const Value* output : copy.outputs) {
      if (output && operator_version(model_, copy)) model_.edit(*output).declaration.reset();
    }
    nodes_.emplace_back(&copy, inner.name);
  }
  Values results;
  for (const Value* output : graph.outputs)
    results.push_back(counterparts.try_emplace(output, output).first->second);
  return results;
}

std::optional<std::string> Rewriter::type_conflict(const Values& results) const {
  for (size_t index = 0; index < root_.outputs.size(); ++index) {
    const Value* old = root_.outputs[index];
    if (!old || !old->is_used()) continue;
    if (index >= results.size() || !results[index]) {
      return fmt::format("'{}' is used, and the replacement does not have it", old->name);
    }
    if (contradict(old->type, results[index]->type)) {
      return fmt::format("'{}' is {}, and the replacement would be {}", old->name, describe(old->type),
                         describe(results[index]->type));
    }
  }
  return std::nullopt;
}

const Value* Rewriter::lost_variable(const Values& results) const {
  for (const Value* variable : variables_) {
    const auto reads_it = [&](const auto& entry) {
      return std::ranges::count(entry.first->inputs, variable) > 0;
    };
    if (std::ranges::count(results, variable) == 0 && std::ranges::none_of(nodes_, reads_it)) return variable;
  }
  return nullptr;
}

// A graph's output keeps its name, so only a value whose own name does not matter can become one.
bool Rewriter::can_become_output(const Value& value) const {
  return value.producer && value.graph == &graph_ && !value.is_output();
}

bool Rewriter::changes_nothing(const Values& results) const {
  return root_.is("Identity") && root_.output()->is_output() && !can_become_output(*results[0]);
}

Values Rewriter::added_values() const {
  Values values;
  for (const auto& [value, name] : values_) values.push_back(value);
  for (const auto& [node, name] : nodes_)
    values.insert(values.end(), node->outputs.begin(), node->outputs.end());
  return values;
}

void Rewriter::discard() { model_.erase_unused(&graph_, added_values()); }

const Node* Rewriter::commit(Values results) {
  const std::string root_name = root_.name;
  const auto first = [](const auto& entry) { return entry.first; };
  results.resize(root_.outputs.size());
  for (size_t index = 0; index < results.size(); ++index) {
    const Value* old = root_.outputs[index];
    const Value*& result = results[index];
    if (!old || !old->is_used()) continue;
    if (old->is_output() && !can_become_output(*result)) result = op("Identity", {result});
    const auto maker = std::ranges::find(nodes_, result->producer, first);
    if (maker != nodes_.end() && maker->second.empty()) maker->second = root_name;
    if (maker != nodes_.end() || std::ranges::count(values_, result, first) > 0)
      values_.emplace_back(result, old->name);
    model_.replace_uses(*old, *result);
    if (old->is_output()) model_.move_output(*old, *result);
  }

  Values candidates = added_values();
  candidates.insert(candidates.end(), root_.outputs.begin(), root_.outputs.end());
  const auto erased = model_.erase_unused(&graph_, std::move(candidates));

  for (const auto& [value, name] : values_) {
    if (!erased.contains(value) && !name.empty() && !value->is_output()) model_.rename(*value, name);
  }
  std::erase_if(nodes_, [&](const auto& entry) { return erased.contains(entry.first); });
  for (const auto& [node, name] : nodes_) {
    if (!name.empty()) model_.rename(*node, name);
  }
  return nodes_.empty() ? nullptr : nodes_.front().first;
}

}  // namespace planish
