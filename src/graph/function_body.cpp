#include "graph/function_body.h"

#include <fmt/format.h>
#include <onnx/defs/function.h>
#include <onnx/defs/schema.h>

#include "graph/proto.h"

namespace planish {

std::optional<Model> function_body(const Model& model, const Node& node) {
  const int opset = static_cast<int>(model.opset());
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op, opset, node.domain);
  if (!schema) return std::nullopt;
  onnx::ModelProto proto;
  proto.set_ir_version(model.ir_version);
  proto.add_opset_import()->set_version(opset);
  onnx::GraphProto& graph = *proto.mutable_graph();
  onnx::NodeProto call;
  write_node(node, call);
  std::vector<onnx::TypeProto> types(node.inputs.size());
  for (int index = 0; index < std::ssize(node.inputs); ++index) {
    if (!node.inputs[index]) continue;
    if (node.inputs[index]->type.dtype == DType::undefined) return std::nullopt;
    write_type(node.inputs[index]->type, types[index]);
    call.set_input(index, fmt::format("input {}", index));
    graph.add_input()->set_name(call.input(index));
    *graph.mutable_input()->rbegin()->mutable_type() = types[index];
  }
  for (const std::string& name : call.output()) {
    if (!name.empty()) graph.add_output()->set_name(name);
  }
  onnx::FunctionProto function;
  if (schema->HasContextDependentFunction()) {
    if (!schema->BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(call, types), function,
                                               opset))
      return std::nullopt;
  } else if (const onnx::FunctionProto* fixed = schema->GetFunction(opset)) {
    function = *fixed;
  } else {
    return std::nullopt;
  }
  onnx::FunctionExpandHelper(call, function, graph, "body");
  // The helper gives a name even to an optional input that is left out.
  std::unordered_set<std::string> defined(call.input().begin(), call.input().end());
  for (onnx::NodeProto& part : *graph.mutable_node()) {
    for (std::string& input : *part.mutable_input()) {
      if (!defined.contains(input)) input.clear();
    }
    defined.insert(part.output().begin(), part.output().end());
  }
  return from_proto(std::move(proto), {});
}

}  // namespace planish
