#include "deploy/graph_summary.h"

#include <nlohmann/json.hpp>
#include <set>

#include "graph/shapes.h"
#include "patterns/operands.h"

namespace planish {
namespace {

std::string_view precision_of(const Node& node, bool reads_codes) {
  const Node* weights = node.input(1) ? node.input(1)->producer : nullptr;
  const bool has_weights = is_any(node, {"Conv", "ConvTranspose", "Gemm", "MatMul"});
  if (reads_codes && (!has_weights || (weights && weights->is("DequantizeLinear"))))
    return weights && weights->input(0) && weights->inputs[0]->type.dtype == DType::float8e4m3fn ? "fp8"
                                                                                                 : "int8";
  return node.output() && node.output()->type.dtype == DType::float16 ? "fp16" : "float";
}

}  // namespace

Json summarize_graph(Model model) {
  infer_shapes(model);
  Json nodes = Json::array();
  // For each value that depends on an input, the entry that it comes from.
  std::unordered_map<const Value*, size_t> sources;
  for (const Value* input : model.graph().inputs) {
    if (input->initializer) continue;
    sources[input] = nodes.size();
    nodes.push_back(
        {{"name", input->name}, {"op", "Input"}, {"precision", "float"}, {"inputs", Json::array()}});
  }
  for (const Node& node : model.graph().nodes) {
    std::set<size_t> inputs;
    bool reads_codes = false;
    for (const Value* input : dependencies(node)) {
      if (!sources.contains(input)) continue;
      inputs.insert(sources[input]);
      reads_codes |= input->producer && input->producer->is("DequantizeLinear");
    }
    if (inputs.empty() || node.is("Shape")) continue;
    const bool only_converts = is_quantizer(node) || is_any(node, {"Cast", "Identity"}) ||
                               (node.is("Sum") && node.inputs.size() == 1);
    for (const Value* output : node.outputs) {
      if (output) sources[output] = only_converts ? *inputs.begin() : nodes.size();
    }
    if (!only_converts)
      nodes.push_back({{"name", node.name},
                       {"op", node.op},
                       {"precision", precision_of(node, reads_codes)},
                       {"inputs", inputs}});
  }
  return {{"format", "planish-graph"}, {"version", 1}, {"nodes", nodes}};
}

}  // namespace planish
