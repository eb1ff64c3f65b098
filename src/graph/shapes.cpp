#include "graph/shapes.h"

#include <onnx/defs/schema.h>

#include <set>

#include "base/error.h"
#include "graph/proto.h"
#include "graph/shape_values.h"
#include "graph/symbolic_dims.h"

namespace planish {
namespace {

const onnx::OpSchema* find_schema(const Model& model, const Node& node) {
  const auto opset = model.opsets.find(node.domain);
  if (opset == model.opsets.end()) return nullptr;
  return onnx::OpSchemaRegistry::Schema(node.op, static_cast<int>(opset->second), node.domain);
}

// Shows one node to the inference function that ONNX has for its operator.
class NodeContext : public onnx::InferenceContext {
 public:
  explicit NodeContext(const Node& node)
      : node_(node), operands_(node.inputs.size()), results_(node.outputs.size()) {
    write_node(node, proto_);
    for (size_t index = 0; index < operands_.size(); ++index) {
      const Value* input = node.inputs[index];
      if (input && input->type.dtype != DType::undefined) {
        write_type(input->type, operands_[index].type);
      } else if (input) {
        std::ignore = operands_[index].type.ParseFromString(input->container_type);
      }
    }
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const auto found = std::ranges::find(proto_.attribute(), name, &onnx::AttributeProto::name);
    return found == proto_.attribute().end() ? nullptr : &*found;
  }
  size_t getNumInputs() const override { return operands_.size(); }
  size_t getNumOutputs() const override { return results_.size(); }
  bool hasInput(size_t index) const override { return node_.input(index) != nullptr; }
  const onnx::TypeProto* getInputType(size_t index) const override {
    return node_.inputs.at(index) ? &operands_[index].type : nullptr;
  }
  onnx::TypeProto* getOutputType(size_t index) override { return &results_.at(index); }

  const onnx::TensorProto* getInputData(size_t index) const override {
    const Tensor* constant = node_.constant_input(index);
    if (!constant || is_weight(*constant)) return nullptr;
    if (!operands_[index].data.has_data_type()) write_tensor(*constant, operands_[index].data);
    return &operands_[index].data;
  }
  const onnx::TensorShapeProto* getSymbolicInput(size_t index) const override {
    const Value* input = node_.input(index);
    if (!input || !input->elements) return nullptr;
    Dims dims;
    for (const auto& term : *input->elements) dims.push_back(to_dim(term));
    operands_[index].elements.Clear();
    write_type({DType::int64, dims}, operands_[index].elements);
    return &operands_[index].elements.tensor_type().shape();
  }
  const onnx::SparseTensorProto* getInputSparseData(size_t /*index*/) const override { return nullptr; }
  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string& /*name*/) override { return nullptr; }

 private:
  struct Operand {
    onnx::TypeProto type;
    mutable onnx::TensorProto data;
    mutable onnx::TypeProto elements;
  };

  const Node& node_;
  onnx::NodeProto proto_;
  std::vector<Operand> operands_;
  std::vector<onnx::TypeProto> results_;
};

onnx::TypeProto declared_type(const Value& value) {
  onnx::ValueInfoProto info;
  if (value.declaration) std::ignore = info.ParseFromString(*value.declaration);
  return info.type();
}

void assign(Value& value, TensorType type) {
  value.type = std::move(type);
  if (!value.type.dims) return;
  for (size_t axis = 0; axis < value.type.dims->size(); ++axis) {
    Dim& dim = (*value.type.dims)[axis];
    if (!dim.is_fixed() && dim.symbol.empty())
      dim.symbol = fmt::format("{}{}.{}", invented_symbol_mark, value.id, axis);
  }
}

void assign(Value& value, const onnx::TypeProto& type) {
  assign(value, read_type(type));
  value.container_type = type.has_tensor_type() ? "" : type.SerializeAsString();
}

// ONNX takes equal names to mean equal sizes, but exporters also write "?" or "None" for any free dimension.
void infer_main_input(Value& input) {
  if (input.declaration) assign(input, declared_type(input));
  if (!input.type.dims) return;
  const auto is_plain_name = [](const std::string& name) {
    const auto is_letter = [](unsigned char c) { return std::isalpha(c) || c == '_'; };
    return !name.empty() && is_letter(name[0]) && name != "None" && name != "unk" && name != "dynamic" &&
           std::ranges::all_of(name, [&](unsigned char c) { return is_letter(c) || std::isdigit(c); });
  };
  std::set<std::string> seen;
  for (size_t axis = 0; axis < input.type.dims->size(); ++axis) {
    Dim& dim = (*input.type.dims)[axis];
    if (dim.is_fixed() || (is_plain_name(dim.symbol) && seen.insert(dim.symbol).second)) continue;
    dim.symbol = fmt::format("{}{}.{}", unnamed_input_mark, input.id, axis);
  }
}

// What a nested graph is given changes from one iteration to the next, whatever its declaration says.
void infer_nested_input(Value& input) {
  const onnx::TypeProto declared = declared_type(input);
  input.type = {read_type(declared).dtype};
}

TensorType either(const TensorType& a, const TensorType& b) {
  TensorType result{a.dtype == DType::undefined ? b.dtype : a.dtype};
  if (!a.dims || !b.dims || a.dims->size() != b.dims->size()) return result;
  result.dims = a.dims;
  for (size_t axis = 0; axis < a.dims->size(); ++axis) {
    if (!(*a.dims)[axis].same_as((*b.dims)[axis])) (*result.dims)[axis] = {};
  }
  return result;
}

TensorType control_flow_result(const Node& node, size_t index) {
  // A Loop's body returns its condition first.
  const size_t position = node.is("Loop") ? index + 1 : index;
  const Values& first = node.subgraphs.front().graph->outputs;
  const Values& last = node.subgraphs.back().graph->outputs;
  if (position >= first.size() || position >= last.size()) return {};
  if (node.is("If")) return either(first[position]->type, last[position]->type);
  return node.is("Loop") || node.is("Scan") ? TensorType{first[position]->type.dtype} : TensorType{};
}

// Of an operator that ONNX cannot infer, only the declared type and rank are taken.
TensorType declared_result(const Value& value) {
  TensorType type = read_type(declared_type(value));
  if (type.dims) std::ranges::fill(*type.dims, Dim{});
  return type;
}

bool inputs_have_types(const Node& node) {
  return std::ranges::all_of(node.inputs, [](const Value* input) {
    return !input || input->type.dtype != DType::undefined || !input->container_type.empty();
  });
}

// With ceil_mode, ONNX counted a window that starts in the padding until opset 22; runtimes drop it.
bool runtimes_may_disagree(const Node& node, const onnx::OpSchema& schema) {
  return node.get<int64_t>("ceil_mode", 0) != 0 && schema.since_version() < 22;
}

void infer_with_schema(Model& model, const Node& node, const onnx::OpSchema* schema) {
  NodeContext context(node);
  try {
    schema->GetTypeAndShapeInferenceFunction()(context);
  } catch (const std::exception&) {
    // Runtimes accept much that inference rejects, such as a branch that is never taken.
    return;
  }
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (node.outputs[index]) assign(model.edit(*node.outputs[index]), *context.getOutputType(index));
  }
}

void infer_channels_last(Model& model, const Node& node) {
  Value input{.type = node.inputs[0]->type};
  Dims& given = input.type.dims.value();
  std::rotate(given.begin() + 1, given.end() - 1, given.end());
  Node usual{Operation(node), node.inputs, node.outputs};
  usual.domain.clear();
  usual.inputs[0] = &input;
  infer_node(model, usual);
  if (auto& found = model.edit(*node.output()).type.dims)
    std::rotate(found->begin() + 1, found->begin() + 2, found->end());
}

}  // namespace

void infer_node(Model& model, const Node& node) {
  if (node.domain == channels_last_domain) return infer_channels_last(model, node);
  const onnx::OpSchema* schema = find_schema(model, node);
  const bool inferable = schema && schema->has_type_and_shape_inference_function();
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (!node.outputs[index]) continue;
    Value& output = model.edit(*node.outputs[index]);
    output.elements.reset();
    output.container_type.clear();
    if (!inferable) {
      assign(output, declared_result(output));
    } else {
      assign(output, node.subgraphs.empty() ? TensorType{} : control_flow_result(node, index));
    }
  }
  if (!inferable || !node.subgraphs.empty() || !inputs_have_types(node) || !node.output()) return;

  if (runtimes_may_disagree(node, *schema)) schema = onnx::OpSchemaRegistry::Schema(node.op, 22, node.domain);
  infer_with_schema(model, node, schema);
  Value& result = model.edit(*node.output());
  assign(result, {result.type.dtype, refine_dims(node, result.type.dims)});
  result.elements = infer_elements(node);
}

void infer_shapes(Model& model) {
  for (const Graph* graph : all_graphs(model.graph())) {
    for (const Value* input : graph->inputs) {
      (graph->parent ? infer_nested_input : infer_main_input)(model.edit(*input));
    }
  }
  for (const Node* node : all_nodes(model.graph())) infer_node(model, *node);
}

std::optional<int> operator_version(const Model& model, const Node& node) {
  const onnx::OpSchema* schema = find_schema(model, node);
  return schema ? std::optional(schema->since_version()) : std::nullopt;
}

void check_node(const Model& model, const Node& node) {
  const onnx::OpSchema* schema = find_schema(model, node);
  if (!schema || schema->deprecated()) return;
  onnx::NodeProto proto;
  write_node(node, proto);
  for (const Subgraph& subgraph : node.subgraphs) {
    auto& attribute = *proto.add_attribute();
    attribute.set_name(subgraph.attribute);
    attribute.set_type(onnx::AttributeProto::GRAPH);
    attribute.mutable_g();
  }
  try {
    schema->Verify(proto);
  } catch (const std::exception& error) {
    fail("{} node '{}' is not valid in opset {}: {}", node.op, node.name, model.opsets.at(node.domain),
         error.what());
  }
}

}  // namespace planish
