#include "graph/model.h"

#include <unordered_set>
#include <utility>

#include "base/error.h"

namespace planish {
namespace {

bool is_unused(const Node& node) {
  return std::ranges::none_of(node.outputs, [](const Value* output) { return output && output->is_used(); });
}

Values translated(Values values, const Model::Counterparts& counterparts) {
  for (const Value*& value : values) {
    if (const auto entry = counterparts.find(value); entry != counterparts.end()) value = entry->second;
  }
  return values;
}

void check_graph(const Graph& graph, std::unordered_set<const Value*>& defined) {
  for (const Value& value : graph.values) {
    if (!value.producer) defined.insert(&value);
    for (const Use& use : value.uses) {
      if (use.node->input(use.operand) != &value) fail("'{}' lists a use that is gone", value.name);
    }
  }
  for (const Node& node : graph.nodes) {
    for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
      const Value* input = node.inputs[operand];
      if (!input) continue;
      if (!defined.contains(input)) fail("node '{}' reads a value before it exists", node.name);
      if (const size_t position = node.use_positions[operand];
          position >= input->uses.size() || input->uses[position] != Use{&node, operand}) {
        fail("'{}' does not list its use by node '{}'", input->name, node.name);
      }
    }
    for (const Subgraph& subgraph : node.subgraphs) check_graph(*subgraph.graph, defined);
    defined.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const Value* output : graph.outputs) {
    if (!defined.contains(output)) fail("an output of graph '{}' is never produced", graph.name);
  }
  for (const Value& value : graph.values) defined.erase(&value);
}

}  // namespace

std::string Names::take_unique(const std::string& wanted) {
  std::string name = wanted;
  while (contains(name))
    name = fmt::format("{}_{}", wanted, ++last_suffix_.try_emplace(wanted, 1).first->second);
  take(name);
  return name;
}

void Names::release(const std::string& name) {
  if (const auto entry = holders_.find(name); entry != holders_.end() && --entry->second == 0)
    holders_.erase(entry);
}

int64_t ModelHeader::opset() const {
  const auto entry = opsets.find("");
  return entry == opsets.end() ? 0 : entry->second;
}

std::string ModelHeader::label() const { return files.empty() ? "the model" : files.front().string(); }

Model::Model(ModelHeader header) : ModelHeader(std::move(header)), graph_(std::make_unique<Graph>()) {}

Model::Model(const Model& other) : Model(static_cast<const ModelHeader&>(other)) {
  Counterparts counterparts;
  copy_graph(other.graph(), *graph_, counterparts);
  next_value_id_ = other.next_value_id_;
}

Model& Model::operator=(const Model& other) {
  if (this != &other) *this = Model(other);
  return *this;
}

Value& Model::copy_value(const Value& value, const Graph& to) {
  Value& copy = add_value(to, value.name);
  // Symbols hold the ids of the values that they were invented for, so those must not be given out again.
  copy.id = value.id;
  next_value_id_ = std::max(next_value_id_, value.id + 1);
  copy.type = value.type;
  copy.elements = value.elements;
  copy.initializer = value.initializer;
  copy.is_variable = value.is_variable;
  copy.declaration = value.declaration;
  copy.container_type = value.container_type;
  copy.initializer_extras = value.initializer_extras;
  return copy;
}

const Node& Model::copy_node(const Node& node, const Graph& to, const Node* before,
                             Counterparts& counterparts) {
  Values outputs;
  for (const Value* output : node.outputs) {
    outputs.push_back(output ? &copy_value(*output, to) : nullptr);
    counterparts.try_emplace(output, outputs.back());
  }
  const Node& copy = add_node(to, before, node, translated(node.inputs, counterparts), std::move(outputs));
  for (const Subgraph& subgraph : node.subgraphs) {
    copy_graph(*subgraph.graph, add_subgraph(copy, subgraph.attribute, subgraph.listed), counterparts);
    edit(copy).subgraphs.back().extras = subgraph.extras;
  }
  return copy;
}

void Model::copy_graph(const Graph& from, Graph& to, Counterparts& counterparts) {
  to.name = from.name;
  to.extras = from.extras;
  for (const Value& value : from.values) {
    if (!value.producer) counterparts[&value] = &copy_value(value, to);
  }
  for (const Value* input : from.inputs) add_input(*counterparts.at(input));
  for (const Node& node : from.nodes) copy_node(node, to, nullptr, counterparts);
  set_outputs(to, translated(from.outputs, counterparts));
}

Signature Model::signature() const {
  Signature signature{.metadata = metadata};
  for (const Value* input : graph_->inputs) {
    if (!input->initializer) signature.inputs.push_back({input->name, input->type});
  }
  for (const Value* output : graph_->outputs) signature.outputs.push_back({output->name, output->type});
  for (auto* ports : {&signature.inputs, &signature.outputs}) {
    for (Port& port : *ports) {
      if (!port.type.dims) continue;
      for (Dim& dim : *port.type.dims) {
        if (dim.symbol.find_first_of({invented_symbol_mark, unnamed_input_mark}) != std::string::npos)
          dim = {};
      }
    }
  }
  return signature;
}

Value& Model::add_value(const Graph& graph, const std::string& name) {
  auto& values = edit(graph).values;
  const auto value = values.insert(values.end(), {.name = name, .id = next_value_id_++, .graph = &graph});
  value->position = value;
  value_names_.take(name);
  return *value;
}

const Value* Model::add_constant(const Graph& graph, const std::string& wanted_name, Tensor tensor) {
  Value& value = add_value(graph, "");
  rename(value, wanted_name);
  value.type = {tensor.dtype(), to_dims(tensor.shape())};
  value.initializer = std::move(tensor);
  return &value;
}

void Model::add_input(const Value& value) {
  edit(value).is_input = true;
  edit(*value.graph).inputs.push_back(&value);
}

void Model::set_outputs(const Graph& graph, const Values& outputs) {
  for (const Value* output : graph.outputs) --edit(*output).output_count;
  for (const Value* output : outputs) ++edit(*output).output_count;
  edit(graph).outputs = outputs;
}

const Node& Model::add_node(const Graph& graph, const Node* before, Operation operation, Values inputs,
                            Values outputs) {
  auto& nodes = edit(graph).nodes;
  const auto node = nodes.emplace(before ? before->position : nodes.end());
  static_cast<Operation&>(*node) = std::move(operation);
  node->graph = &graph;
  node->position = node;
  node->outputs = std::move(outputs);
  node_names_.take(node->name);
  for (size_t operand = 0; operand < inputs.size(); ++operand) set_input(*node, operand, inputs[operand]);
  for (const Value* output : node->outputs) {
    if (output) edit(*output).producer = &*node;
  }
  return *node;
}

const Node& Model::emit(const Graph& graph, const Node* before, Operation operation, Values inputs,
                        size_t output_count) {
  const std::string wanted = operation.name.empty() ? operation.op : operation.name;
  Values outputs;
  for (size_t index = 0; index < output_count; ++index) {
    outputs.push_back(&add_value(graph, ""));
    rename(*outputs.back(), wanted + "_output");
  }
  const Node& node = add_node(graph, before, std::move(operation), std::move(inputs), std::move(outputs));
  rename(node, wanted);
  return node;
}

Graph& Model::add_subgraph(const Node& node, std::string attribute, bool listed) {
  auto graph = std::make_unique<Graph>();
  graph->parent = &node;
  return *edit(node).subgraphs.emplace_back(std::move(attribute), std::move(graph), listed).graph;
}

void Model::set_input(const Node& node, size_t operand, const Value* value) {
  if (const Value* old = node.input(operand)) {
    auto& uses = edit(*old).uses;
    const size_t position = node.use_positions[operand];
    const Use moved = uses[position] = uses.back();
    edit(*moved.node).use_positions[moved.operand] = position;
    uses.pop_back();
  }
  if (operand >= node.inputs.size()) {
    edit(node).inputs.resize(operand + 1);
    edit(node).use_positions.resize(operand + 1);
  }
  edit(node).inputs[operand] = value;
  if (!value) return;
  edit(node).use_positions[operand] = value->uses.size();
  edit(*value).uses.push_back({&node, operand});
}

void Model::replace_uses(const Value& from, const Value& to) {
  for (const Use& use : std::vector(from.uses)) set_input(*use.node, use.operand, &to);
}

void Model::move_output(const Value& from, const Value& to) {
  // A nested graph may return an outer value directly.
  for (const Graph* graph : from.output_count > std::ranges::count(from.graph->outputs, &from)
                                ? all_graphs(*from.graph)
                                : std::vector{from.graph}) {
    std::ranges::replace(edit(*graph).outputs, &from, &to);
  }
  edit(to).output_count += std::exchange(edit(from).output_count, 0);
  std::swap(edit(from).name, edit(to).name);
  edit(to).declaration = std::exchange(edit(from).declaration, std::nullopt);
}

void Model::rename(const Value& value, const std::string& wanted) {
  value_names_.release(value.name);
  edit(value).name = value_names_.take_unique(wanted);
}

void Model::rename(const Node& node, const std::string& wanted) {
  node_names_.release(node.name);
  edit(node).name = node_names_.take_unique(wanted);
}

void Model::detach(const Node& node) {
  for (const Subgraph& subgraph : node.subgraphs) {
    set_outputs(*subgraph.graph, {});
    for (const Node& inner : subgraph.graph->nodes) detach(inner);
    for (const Value& value : subgraph.graph->values) value_names_.release(value.name);
  }
  for (size_t operand = 0; operand < node.inputs.size(); ++operand) set_input(node, operand, nullptr);
  node_names_.release(node.name);
}

std::unordered_set<const void*> Model::erase_unused(const Graph* graph, Values candidates) {
  std::unordered_set<const void*> erased;
  const auto erase_value = [&](const Value& value) {
    erased.insert(&value);
    value_names_.release(value.name);
    edit(*value.graph).values.erase(value.position);
  };
  while (!candidates.empty()) {
    const Value* value = candidates.back();
    candidates.pop_back();
    if (!value || erased.contains(value) || value->graph != graph || value->is_used()) continue;
    if (value->constant()) {
      erase_value(*value);
    } else if (const Node* node = value->producer; node && is_unused(*node)) {
      std::ranges::copy(dependencies(*node), back_inserter(candidates));
      detach(*node);
      for (const Value* output : node->outputs) {
        if (output) erase_value(*output);
      }
      erased.insert(node);
      edit(*node->graph).nodes.erase(node->position);
    }
  }
  return erased;
}

void Model::erase_unused() {
  // Inner graphs first: what dies in them may have been the last use of an outer value.
  const auto graphs = all_graphs(*graph_);
  for (size_t index = graphs.size(); index-- > 0;) {
    Values candidates;
    for (const Value& value : graphs[index]->values) {
      if (!value.is_used()) candidates.push_back(&value);
    }
    erase_unused(graphs[index], std::move(candidates));
  }
}

std::unordered_map<std::string, const Value*> values_by_name(const Model& model) {
  std::unordered_map<std::string, const Value*> values;
  for (const Graph* graph : all_graphs(model.graph())) {
    for (const Value& value : graph->values) values.emplace(value.name, &value);
  }
  return values;
}

void check_links(const Model& model) {
  std::unordered_set<const Value*> defined;
  check_graph(model.graph(), defined);
}

}  // namespace planish
