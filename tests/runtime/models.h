#pragma once

#include <onnx/defs/parser.h>

#include "base/error.h"
#include "runtime/runtime.h"

namespace planish {

/// A model of one graph in ONNX's text form.
inline onnx::ModelProto parse_model(const std::string& graph) {
  const std::string text =
      R"(<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3, "planish.runtime" : 1]>)" + graph;
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, text.c_str());
  if (!status.IsOK()) fail("{}", status.ErrorMessage());
  return model;
}

inline std::unique_ptr<Session> load(const onnx::ModelProto& model, const SessionOptions& options = {}) {
  return onnxruntime().load(ModelImage{.proto = model.SerializeAsString(), .label = "m.onnx"}, options);
}

inline std::unique_ptr<Session> load(const std::string& graph, const SessionOptions& options = {}) {
  return load(parse_model(graph), options);
}

inline Tensor filled(Shape shape, float value) {
  Tensor tensor = Tensor::empty(DType::float32, std::move(shape));
  std::ranges::fill(tensor.mutable_values<float>(), value);
  return tensor;
}

}  // namespace planish
