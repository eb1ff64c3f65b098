#include "graph/opset.h"

#include <onnx/shape_inference/implementation.h>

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
  if (node.is("Hardmax") && model.opset() < 13) {
    const int64_t axis = node.get<int64_t>("axis", 1);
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

void convert(onnx::ModelProto& proto, int64_t opset) {
  onnx::GraphProto interface;
  *interface.mutable_input() = proto.graph().input();
  *interface.mutable_output() = proto.graph().output();
  // Some conversions depend on ranks.
  onnx::shape_inference::InferShapes(proto);
  onnx::ModelProto converted = onnx::version_conversion::ConvertVersion(proto, static_cast<int>(opset));
  onnx::GraphProto& graph = *converted.mutable_graph();

  // The converter's own graph type drops some of what is declared, and may add inputs for new constants.
  if (!std::ranges::equal(graph.output(), interface.output(), {}, &onnx::ValueInfoProto::name,
                          &onnx::ValueInfoProto::name)) {
    fail("the converter renamed an output");
  }
  graph.mutable_input()->Swap(interface.mutable_input());
  graph.mutable_output()->Swap(interface.mutable_output());
  graph.mutable_sparse_initializer()->Swap(proto.mutable_graph()->mutable_sparse_initializer());
  proto.mutable_graph()->Swap(&graph);
  proto.mutable_opset_import()->Swap(converted.mutable_opset_import());
}

}  // namespace

Model upgrade_opset(const Model& model, int64_t opset) {
  for (const Node* node : all_nodes(model.graph())) refuse_silent_changes(model, *node);
  Model upgraded = through_proto(model, [&](onnx::ModelProto& proto) {
    try {
      convert(proto, opset);
    } catch (const std::exception& error) {
      // Its assertions start with a source location.
      const std::string_view message = error.what();
      const size_t cause = message.find("failed: ");
      fail("{}", cause == std::string_view::npos ? message : message.substr(cause + 8));
    }
  });
  upgraded.ir_version = std::max(model.ir_version, ir_version_for(opset));
  if (model.opset() < 11) keep_old_resize_rule(upgraded);
  for (const Node* node : all_nodes(upgraded.graph())) check_node(upgraded, *node);
  return upgraded;
}

}  // namespace planish
