#include "base/error.h"
#include "graph/proto.h"

namespace planish {
namespace {

using onnx::AttributeProto;

std::string short_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

template <typename T, typename Field>
std::vector<T> take_all(Field* field) {
  std::vector<T> values(field->begin(), field->end());
  field->Clear();
  return values;
}

Attribute::Data take_data(AttributeProto& proto, const ExternalReader& external) {
  Attribute::Data data;
  switch (proto.type()) {
    case AttributeProto::INT:
      data = proto.i(), proto.clear_i();
      break;
    case AttributeProto::FLOAT:
      data = proto.f(), proto.clear_f();
      break;
    case AttributeProto::STRING:
      data = proto.s(), proto.clear_s();
      break;
    case AttributeProto::TENSOR:
      data = read_tensor(*proto.mutable_t(), external);
      break;
    case AttributeProto::INTS:
      data = take_all<int64_t>(proto.mutable_ints());
      break;
    case AttributeProto::FLOATS:
      data = take_all<float>(proto.mutable_floats());
      break;
    case AttributeProto::STRINGS:
      data = take_all<std::string>(proto.mutable_strings());
      break;
    default:
      return data;
  }
  proto.clear_type();
  return data;
}

// Functions stay serialized, so they cannot keep pointing into a weights file that will be left behind.
void embed_external_data(google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes,
                         const ExternalReader& external) {
  const auto embed = [&](onnx::TensorProto& tensor) {
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL)
      write_tensor(read_tensor(tensor, external), tensor);
  };
  for (auto& node : nodes) {
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) embed(*attribute.mutable_t());
      if (!attribute.has_g()) continue;
      std::ranges::for_each(*attribute.mutable_g()->mutable_initializer(), embed);
      embed_external_data(*attribute.mutable_g()->mutable_node(), external);
    }
  }
}

class GraphReader {
 public:
  GraphReader(Model& model, const Graph& graph, const GraphReader* outer, const ExternalReader& external)
      : model_(model), graph_(graph), outer_(outer), external_(external) {}

  void read(onnx::GraphProto& proto) {
    sort_topologically(proto);
    for (auto& initializer : *proto.mutable_initializer()) read_initializer(initializer);
    for (const auto& sparse : proto.sparse_initializer()) define(sparse.values().name());
    for (auto& input : *proto.mutable_input()) {
      const auto known = scope_.find(input.name());
      const Value& value = known == scope_.end() ? define(input.name()) : *known->second;
      model_.add_input(value);
      declare(value, input);
    }
    for (auto& node : *proto.mutable_node()) read_node(node);
    for (auto& info : *proto.mutable_value_info()) {
      const auto known = scope_.find(info.name());
      if (known != scope_.end() && !known->second->is_input) declare(*known->second, info);
    }
    Values outputs;
    for (auto& output : *proto.mutable_output()) {
      outputs.push_back(find(output.name()));
      if (!outputs.back()) fail("nothing produces the output '{}'", output.name());
      if (!outputs.back()->is_input && outputs.back()->graph == &graph_) declare(*outputs.back(), output);
    }
    model_.set_outputs(graph_, outputs);

    model_.edit(graph_).name = proto.name();
    proto.clear_name();
    proto.clear_initializer();
    proto.clear_input();
    proto.clear_node();
    proto.clear_value_info();
    proto.clear_output();
    model_.edit(graph_).extras = proto.SerializeAsString();
  }

 private:
  const Value* find(const std::string& name) const {
    if (const auto known = scope_.find(name); known != scope_.end()) return known->second;
    return outer_ ? outer_->find(name) : nullptr;
  }

  Value& define(const std::string& name) {
    Value& value = model_.add_value(graph_, name);
    if (!scope_.emplace(name, &value).second) fail("tensor '{}' is defined twice", name);
    return value;
  }

  void declare(const Value& value, onnx::ValueInfoProto& info) {
    if (!value.constant()) model_.edit(value).type = read_type(info.type());
    info.clear_name();
    model_.edit(value).declaration = info.SerializeAsString();
  }

  void read_initializer(onnx::TensorProto& proto) {
    Value& value = define(proto.name());
    value.initializer = read_tensor(proto, external_);
    value.type = {value.initializer->dtype(), to_dims(value.initializer->shape())};
    proto.clear_name();
    value.initializer_extras = proto.SerializeAsString();
  }

  void read_node(onnx::NodeProto& proto) {
    Values inputs;
    for (const std::string& name : proto.input()) {
      inputs.push_back(name.empty() ? nullptr : find(name));
      if (!name.empty() && !inputs.back()) {
        fail("{} node '{}' reads '{}', which nothing produces", proto.op_type(), proto.name(), name);
      }
    }
    const Node& node =
        model_.add_node(graph_, nullptr,
                        {.op = proto.op_type(), .domain = short_domain(proto.domain()), .name = proto.name()},
                        std::move(inputs), {});
    for (auto& attribute : *proto.mutable_attribute()) read_attribute(attribute, node);
    // Only now, so that nested graphs may reuse the names of the node's outputs.
    for (const std::string& name : proto.output()) {
      Value* output = name.empty() ? nullptr : &define(name);
      if (output) output->producer = &node;
      model_.edit(node).outputs.push_back(output);
    }
    proto.clear_input();
    proto.clear_output();
    proto.clear_name();
    proto.clear_op_type();
    proto.clear_domain();
    proto.clear_attribute();
    model_.edit(node).extras = proto.SerializeAsString();
  }

  void read_subgraphs(AttributeProto& proto, const Node& node) {
    const bool listed = !proto.has_g();
    std::vector<onnx::GraphProto> graphs;
    if (!listed) graphs.push_back(std::move(*proto.mutable_g()));
    std::ranges::move(*proto.mutable_graphs(), back_inserter(graphs));
    proto.clear_g();
    proto.clear_graphs();
    for (auto& graph : graphs) {
      GraphReader(model_, model_.add_subgraph(node, proto.name(), listed), this, external_).read(graph);
      model_.edit(node).subgraphs.back().extras = proto.SerializeAsString();
    }
  }

  void read_attribute(AttributeProto& proto, const Node& node) {
    if (proto.has_g() || !proto.graphs().empty()) return read_subgraphs(proto, node);
    Attribute attribute{proto.name(), take_data(proto, external_)};
    proto.clear_name();
    attribute.extras = proto.SerializeAsString();
    model_.edit(node).attributes.push_back(std::move(attribute));
  }

  Model& model_;
  const Graph& graph_;
  const GraphReader* outer_;
  const ExternalReader& external_;
  std::unordered_map<std::string, const Value*> scope_;
};

}  // namespace

Model from_proto(onnx::ModelProto proto, const ExternalReader& external) {
  Model model({.ir_version = proto.ir_version()});
  for (const auto& opset : proto.opset_import()) {
    int64_t& version = model.opsets[short_domain(opset.domain())];
    version = std::max(version, opset.version());
  }
  for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
  GraphReader(model, model.graph(), nullptr, external).read(*proto.mutable_graph());
  for (auto& function : *proto.mutable_functions()) embed_external_data(*function.mutable_node(), external);

  proto.clear_ir_version();
  proto.clear_opset_import();
  proto.clear_metadata_props();
  proto.clear_graph();
  model.extras = proto.SerializeAsString();
  return model;
}

}  // namespace planish
