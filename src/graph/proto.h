#pragma once

// Private to this folder: the only header that brings in protobuf.

#include <onnx/onnx_pb.h>

#include <functional>

#include "graph/model.h"

namespace planish {

/// Supplies the elements of a tensor that is marked as external data.
using ExternalReader = std::function<Tensor(const onnx::TensorProto& proto, DType dtype, const Shape& shape)>;

/// May take over an initializer, by marking `proto` as external data.
using ExternalWriter = std::function<void(const Value& value, onnx::TensorProto& proto)>;

/// Whether a tensor is worth keeping outside the protobuf. Shape inference must be able to read the others.
inline bool is_weight(const Tensor& tensor) { return tensor.bytes().size() > 4096; }

/// Takes the elements out of `proto` and leaves only its extras.
Tensor read_tensor(onnx::TensorProto& proto, const ExternalReader& external);
void write_tensor(const Tensor& tensor, onnx::TensorProto& proto);

/// The value of a key in `external_data`, or "".
std::string external_entry(const onnx::TensorProto& proto, std::string_view key);
void mark_external(onnx::TensorProto& proto, const std::vector<std::pair<std::string, std::string>>& entries);

TensorType read_type(const onnx::TypeProto& proto);
void write_type(const TensorType& type, onnx::TypeProto& proto);

/// Leaves out the node's nested graphs.
void write_node(const Node& node, onnx::NodeProto& proto);

Model from_proto(onnx::ModelProto proto, const ExternalReader& external);
onnx::ModelProto to_proto(const Model& model, const ExternalWriter& external);

/// Lets libonnx work on a model of any size: `change` sees large weights as external data.
Model through_proto(const Model& model, const std::function<void(onnx::ModelProto&)>& change);

/// Moves each group's nodes into a local function, which a node of the group's name calls.
void outline_groups(const Model& model, onnx::ModelProto& proto);

/// Puts nodes after those whose results they read, keeping their order where it is already right.
void sort_topologically(onnx::GraphProto& graph);

}  // namespace planish
