#include "base/error.h"
#include "graph/proto.h"

namespace planish {
namespace {

using onnx::AttributeProto;

void restore(const std::string& extras, google::protobuf::MessageLite& proto) {
  if (!extras.empty() && !proto.ParseFromString(extras)) fail("a part of the model was damaged in memory");
}

struct AttributeWriter {
  AttributeProto& proto;

  AttributeProto::AttributeType operator()(std::monostate) const { return proto.type(); }
  AttributeProto::AttributeType operator()(int64_t value) const {
    return proto.set_i(value), AttributeProto::INT;
  }
  AttributeProto::AttributeType operator()(float value) const {
    return proto.set_f(value), AttributeProto::FLOAT;
  }
  AttributeProto::AttributeType operator()(const std::string& value) const {
    return proto.set_s(value), AttributeProto::STRING;
  }
  AttributeProto::AttributeType operator()(const Tensor& value) const {
    return write_tensor(value, *proto.mutable_t()), AttributeProto::TENSOR;
  }
  AttributeProto::AttributeType operator()(const std::vector<int64_t>& values) const {
    return proto.mutable_ints()->Assign(values.begin(), values.end()), AttributeProto::INTS;
  }
  AttributeProto::AttributeType operator()(const std::vector<float>& values) const {
    return proto.mutable_floats()->Assign(values.begin(), values.end()), AttributeProto::FLOATS;
  }
  AttributeProto::AttributeType operator()(const std::vector<std::string>& values) const {
    return proto.mutable_strings()->Assign(values.begin(), values.end()), AttributeProto::STRINGS;
  }
};

void write_declaration(const Value& value, onnx::ValueInfoProto& proto) {
  if (value.declaration) {
    restore(*value.declaration, proto);
  } else if (value.type.dtype != DType::undefined) {
    write_type(value.type, *proto.mutable_type());
  }
  proto.set_name(value.name);
}

void write_graph(const Graph& graph, onnx::GraphProto& proto, const ExternalWriter& external) {
  restore(graph.extras, proto);
  proto.set_name(graph.name);
  for (const Value* input : graph.inputs) write_declaration(*input, *proto.add_input());
  for (const Value* output : graph.outputs) write_declaration(*output, *proto.add_output());
  for (const Value& value : graph.values) {
    if (value.declaration && !value.is_input && !value.is_output())
      write_declaration(value, *proto.add_value_info());
    if (!value.initializer) continue;
    auto& initializer = *proto.add_initializer();
    restore(value.initializer_extras, initializer);
    initializer.set_name(value.name);
    if (external) external(value, initializer);
    write_tensor(*value.initializer, initializer);
  }
  for (const Node& node : graph.nodes) {
    auto& written = *proto.add_node();
    write_node(node, written);
    AttributeProto* attribute = nullptr;
    for (const Subgraph& subgraph : node.subgraphs) {
      if (!attribute || attribute->name() != subgraph.attribute) {
        attribute = written.add_attribute();
        restore(subgraph.extras, *attribute);
      }
      attribute->set_name(subgraph.attribute);
      attribute->set_type(subgraph.listed ? AttributeProto::GRAPHS : AttributeProto::GRAPH);
      write_graph(*subgraph.graph, subgraph.listed ? *attribute->add_graphs() : *attribute->mutable_g(),
                  external);
    }
  }
}

}  // namespace

void write_node(const Node& node, onnx::NodeProto& proto) {
  restore(node.extras, proto);
  proto.set_op_type(node.op);
  if (!node.name.empty()) proto.set_name(node.name);
  if (!node.domain.empty()) proto.set_domain(node.domain);
  for (const Value* input : node.inputs) proto.add_input(input ? input->name : "");
  for (const Value* output : node.outputs) proto.add_output(output ? output->name : "");
  for (const Attribute& attribute : node.attributes) {
    auto& written = *proto.add_attribute();
    restore(attribute.extras, written);
    written.set_name(attribute.name);
    written.set_type(std::visit(AttributeWriter{written}, attribute.data));
  }
}

onnx::ModelProto to_proto(const Model& model, const ExternalWriter& external) {
  onnx::ModelProto proto;
  restore(model.extras, proto);
  proto.set_ir_version(model.ir_version);
  for (const auto& [domain, version] : model.opsets) {
    auto& opset = *proto.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  for (const auto& [key, value] : model.metadata) {
    auto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  write_graph(model.graph(), *proto.mutable_graph(), external);
  return proto;
}

Model through_proto(const Model& model, const std::function<void(onnx::ModelProto&)>& change) {
  std::vector<Tensor> weights;
  onnx::ModelProto proto = to_proto(model, [&](const Value& value, onnx::TensorProto& tensor) {
    if (!is_weight(*value.initializer)) return;
    // libonnx's checker takes a location that starts with # to be in memory.
    mark_external(tensor, {{"location", fmt::format("#{}", weights.size())}});
    weights.push_back(*value.initializer);
  });
  change(proto);
  Model changed = from_proto(std::move(proto), [&](const onnx::TensorProto& tensor, DType, const Shape&) {
    return weights.at(std::stoul(external_entry(tensor, "location").substr(1)));
  });
  changed.files = model.files;
  return changed;
}

}  // namespace planish
