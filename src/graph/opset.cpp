#include "graph/opset.h"

#include <span>

#include "base/error.h"
#include "graph/proto.h"
#include "graph/shapes.h"

// Declared here because its header defines the whole converter inline.
namespace onnx::version_conversion {
ModelProto ConvertVersion(const ModelProto& mp_in, int target_version);
}

namespace planish {
namespace {

int64_t ir_version_for(int64_t opset) {
  constexpr auto first_opsets = std::to_array<std::pair<int64_t, int64_t>>(
      {{25, 13}, {24, 12}, {23, 11}, {21, 10}, {19, 9}, {15, 8}, {12, 7}, {11, 6}, {10, 5}, {0, 4}});
  return std::ranges::find_if(first_opsets, [&](const auto& entry) { return opset >= entry.first; })->second;
}

// Finds what libonnx would convert into something else without a word.
void refuse_silent_changes(const Model& model, const Node& node) {
  const auto refuse = [&](std::string_view why) { fail("{} node '{}' {}", node.op, node.name, why); };
  if (node.domain.empty() && !operator_version(model, node)) refuse("is not part of the model's opset");
  if (node.is("Scan") && model.opset() < 9) refuse("loses its batch axis in opset 9");
  if (node.is("Hardmax") && model.opset() < 13) {
    const auto axis = node.get<int64_t>("axis", 1);
    if (axis != -1 && node.inputs[0]->rank() != axis + 1) refuse("changes its meaning in opset 13");
  }
  if (node.is("Resize") && model.opset() < 11 && node.get<std::string>("mode", "nearest") == "nearest") {
    const Tensor* scales = node.constant_input(1);
    if (scales && std::ranges::any_of(scales->to_doubles(), [](double scale) { return scale < 1; })) {
      refuse("shrinks its input in a way that opset 11 does not have");
    }
  }
}

// Before opset 11, resizing sampled at out / scale and rounded down; the converter leaves the new defaults.
void keep_old_resize_rule(Model& model) {
  for (const Node* node : all_nodes(model.graph())) {
    if (!node->is("Resize")) continue;
    Attributes& attributes = model.edit(*node).attributes;
    attributes =
        with(with(attributes, "coordinate_transformation_mode", "asymmetric"), "nearest_mode", "floor");
  }
}

// A model of these nodes alone. All their results are its outputs, so the converter keeps their names.
onnx::ModelProto part_of(const onnx::ModelProto& whole, std::span<const Node* const> nodes) {
  onnx::ModelProto part;
  part.set_ir_version(whole.ir_version());
  *part.mutable_opset_import() = whole.opset_import();
  std::unordered_set<const Value*> declared{nullptr};
  const auto declare = [&](const Values& values, auto& ports) {
    for (const Value* value : values) {
      if (!declared.insert(value).second) continue;
      onnx::ValueInfoProto& port = *ports.Add();
      port.set_name(value->name);
      if (value->type.dtype != DType::undefined) write_type(value->type, *port.mutable_type());
    }
  };
  for (const Node* node : nodes) {
    declare(dependencies(*node), *part.mutable_graph()->mutable_input());
    declare(node->outputs, *part.mutable_graph()->mutable_output());
  }
  return part;
}

// The converter numbers the values that it adds from the start in every part.
void rename_added_values(const onnx::GraphProto& before, onnx::GraphProto& after, Names& names) {
  std::unordered_map<std::string, std::string> renamed{{"", ""}};
  for (const auto* ports : {&before.input(), &before.output()}) {
    for (const auto& port : *ports) renamed[port.name()] = port.name();
  }
  const auto rename = [&](std::string& name) {
    const auto [entry, is_added] = renamed.try_emplace(name);
    if (is_added) entry->second = names.take_unique(name);
    name = entry->second;
  };
  for (auto& initializer : *after.mutable_initializer()) rename(*initializer.mutable_name());
  for (auto& node : *after.mutable_node()) {
    std::ranges::for_each(*node.mutable_input(), rename);
    std::ranges::for_each(*node.mutable_output(), rename);
  }
}

// Goes part by part, since the converter's time grows with the square of the nodes that it is given.
void convert(const Model& model, onnx::ModelProto& proto, int64_t opset) {
  constexpr size_t part_size = 512;
  Names names;
  for (const auto& [name, value] : values_by_name(model)) names.take(name);
  std::vector<const Node*> nodes;
  for (const Node& node : model.graph().nodes) nodes.push_back(&node);
  onnx::GraphProto& graph = *proto.mutable_graph();
  onnx::GraphProto old;
  old.mutable_node()->Swap(graph.mutable_node());

  for (size_t first = 0; first < nodes.size(); first += part_size) {
    const size_t count = std::min(part_size, nodes.size() - first);
    onnx::ModelProto part = part_of(proto, std::span(nodes).subspan(first, count));
    for (size_t index = first; index < first + count; ++index)
      part.mutable_graph()->add_node()->Swap(old.mutable_node(index));
    onnx::ModelProto converted = onnx::version_conversion::ConvertVersion(part, static_cast<int>(opset));
    if (!std::ranges::equal(part.graph().output(), converted.graph().output(), {},
                            &onnx::ValueInfoProto::name, &onnx::ValueInfoProto::name)) {
      fail("the converter renamed a value");
    }
    rename_added_values(part.graph(), *converted.mutable_graph(), names);
    graph.mutable_initializer()->MergeFrom(converted.graph().initializer());
    for (auto& node : *converted.mutable_graph()->mutable_node()) graph.add_node()->Swap(&node);
  }
}

}  // namespace

Model upgrade_opset(const Model& model, int64_t opset) {
  for (const Node* node : all_nodes(model.graph())) refuse_silent_changes(model, *node);
  const auto upgrade_header = [&](Model upgraded) {
    upgraded.opsets[""] = opset;
    upgraded.ir_version = std::max(model.ir_version, ir_version_for(opset));
    return upgraded;
  };
  Model upgraded = upgrade_header(model);
  const auto is_unchanged = [&](const Node* node) {
    return operator_version(model, *node) == operator_version(upgraded, *node);
  };
  if (std::ranges::all_of(all_nodes(model.graph()), is_unchanged)) return upgraded;

  upgraded = upgrade_header(through_proto(model, [&](onnx::ModelProto& proto) {
    try {
      convert(model, proto, opset);
    } catch (const std::exception& error) {
      // Its assertions start with a source location.
      const std::string_view message = error.what();
      const size_t cause = message.find("failed: ");
      fail("{}", cause == std::string_view::npos ? message : message.substr(cause + 8));
    }
  }));
  if (model.opset() < 11) keep_old_resize_rule(upgraded);
  for (const Node* node : all_nodes(upgraded.graph())) check_node(upgraded, *node);
  return upgraded;
}

}  // namespace planish
