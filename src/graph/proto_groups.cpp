#include <unordered_set>

#include "graph/proto.h"

namespace planish {
namespace {

constexpr std::string_view group_domain = "planish";
constexpr int64_t first_ir_version_with_functions = 8;

// Turns a group's nodes into a function, and returns the node that calls it.
onnx::NodeProto outline(const Group& group, std::vector<onnx::NodeProto> body, const Model& model,
                        onnx::FunctionProto& function) {
  onnx::NodeProto call;
  call.set_name(group.name);
  call.set_op_type(group.name);
  call.set_domain(group_domain);
  function.set_name(group.name);
  function.set_domain(group_domain);
  auto& opset = *function.add_opset_import();
  opset.set_domain("");
  opset.set_version(model.opset());

  std::unordered_set<std::string> known{""};
  for (const onnx::NodeProto& node : body) {
    for (const std::string& input : node.input()) {
      if (known.insert(input).second) call.add_input(input);
    }
    known.insert(node.output().begin(), node.output().end());
  }
  for (const std::string& output : body.back().output()) {
    if (!output.empty()) call.add_output(output);
  }
  *function.mutable_input() = call.input();
  *function.mutable_output() = call.output();
  for (onnx::NodeProto& node : body) *function.add_node() = std::move(node);
  return call;
}

void outline_graph(const Model& model, const Graph& graph, onnx::GraphProto& proto, onnx::ModelProto& owner) {
  std::unordered_map<const Group*, const Node*> last_nodes;
  for (const Node& node : graph.nodes) last_nodes[node.group.get()] = &node;

  std::unordered_map<const Group*, std::vector<onnx::NodeProto>> bodies;
  google::protobuf::RepeatedPtrField<onnx::NodeProto> kept;
  auto written = proto.mutable_node()->begin();
  for (const Node& node : graph.nodes) {
    auto subgraph = node.subgraphs.begin();
    for (auto& attribute : *written->mutable_attribute()) {
      if (attribute.has_g()) outline_graph(model, *subgraph++->graph, *attribute.mutable_g(), owner);
      for (auto& listed : *attribute.mutable_graphs())
        outline_graph(model, *subgraph++->graph, listed, owner);
    }
    const Group* group = node.group.get();
    if (!group) {
      kept.Add(std::move(*written++));
      continue;
    }
    bodies[group].push_back(std::move(*written++));
    if (last_nodes[group] == &node)
      kept.Add(outline(*group, std::move(bodies[group]), model, *owner.add_functions()));
  }
  proto.mutable_node()->Swap(&kept);
}

}  // namespace

void outline_groups(const Model& model, onnx::ModelProto& proto) {
  const int functions_before = proto.functions_size();
  outline_graph(model, model.graph(), *proto.mutable_graph(), proto);
  if (proto.functions_size() == functions_before) return;
  proto.set_ir_version(std::max(proto.ir_version(), first_ir_version_with_functions));
  if (model.opsets.contains(std::string(group_domain))) return;
  auto& opset = *proto.add_opset_import();
  opset.set_domain(group_domain);
  opset.set_version(1);
}

}  // namespace planish
