#include "graph/normalize.h"

#include <onnx/inliner/inliner.h>

#include <unordered_set>

#include "base/error.h"
#include "graph/opset.h"
#include "graph/proto.h"
#include "graph/shapes.h"

namespace planish {
namespace {

bool has_functions(const Model& model) {
  onnx::ModelProto header;
  return header.ParseFromString(model.extras) && !header.functions().empty();
}

Model inline_functions(const Model& model) {
  std::unordered_set<std::string> outer_names;
  for (const Node* node : all_nodes(model.graph())) outer_names.insert(node->name);
  Model inlined = through_proto(model, [](onnx::ModelProto& proto) {
    try {
      onnx::inliner::InlineLocalFunctions(proto, /*convert_version=*/true);
    } catch (const std::exception& error) {
      fail("its local functions cannot be inlined: {}", error.what());
    }
  });
  // The inliner numbers every name that it copies. Plans and --skip are better served by the names
  // themselves.
  for (const Node* node : all_nodes(inlined.graph())) {
    const size_t suffix = node->name.rfind("__");
    if (suffix != std::string::npos && suffix > 0 && !outer_names.contains(node->name)) {
      inlined.rename(*node, node->name.substr(0, suffix));
    }
  }
  return inlined;
}

size_t freeze_initializers(Model& model) {
  // Before version 4, a file had to list its initializers as inputs.
  model.ir_version = std::max<int64_t>(model.ir_version, 4);
  return std::erase_if(model.edit(model.graph()).inputs, [&](const Value* input) {
    if (!input->initializer) return false;
    Value& frozen = model.edit(*input);
    frozen.is_input = false;
    frozen.type = {input->initializer->dtype(), to_dims(input->initializer->shape())};
    return true;
  });
}

// The first holder of a name keeps it, so the main graph's inputs and outputs do.
void give_unique_names(Model& model) {
  std::unordered_set<std::string> seen;
  for (const Graph* graph : all_graphs(model.graph())) {
    for (const Value& value : graph->values) {
      const bool is_sparse = !value.producer && !value.initializer && !value.is_input;
      if (!seen.insert(value.name).second && !is_sparse) model.rename(value, std::string(value.name));
    }
  }
  seen.clear();
  for (const Node* node : all_nodes(model.graph())) {
    if (node->name.empty()) {
      model.rename(*node, node->output() ? fmt::format("{}_{}", node->op, node->output()->name) : node->op);
    } else if (seen.contains(node->name)) {
      model.rename(*node, std::string(node->name));
    }
    seen.insert(node->name);
  }
}

// Declarations are only needed at a graph's edges and where inference cannot see; elsewhere they go stale.
void drop_inner_declarations(Model& model) {
  for (const Graph* graph : all_graphs(model.graph())) {
    for (const Value& value : graph->values) {
      const bool inferable = !value.producer || operator_version(model, *value.producer);
      if (inferable && !value.is_input && !value.is_output()) model.edit(value).declaration.reset();
    }
  }
}

// Tools refuse a model that imports a domain they do not know, even if nothing uses it.
void drop_unused_domains(Model& model) {
  if (has_functions(model)) return;
  std::unordered_set<std::string> used{""};
  for (const Node* node : all_nodes(model.graph())) used.insert(node->domain);
  std::erase_if(model.opsets, [&](const auto& opset) { return !used.contains(opset.first); });
}

void tidy(Model& model) {
  model.erase_unused();
  give_unique_names(model);
  drop_inner_declarations(model);
  for (const Node* node : all_nodes(model.graph())) check_node(model, *node);
  infer_shapes(model);
}

}  // namespace

Normalized normalize(Model model, int64_t opset) {
  std::vector<std::string> notes;
  try {
    if (has_functions(model)) model = inline_functions(model);
    if (const size_t frozen = freeze_initializers(model)) {
      notes.push_back(fmt::format("{} weights that were also inputs are now frozen as constants", frozen));
    }
    // A model of ai.onnx.ml operators alone need not import ONNX's own.
    model.opsets.try_emplace("", 1);
    tidy(model);
  } catch (const Error& error) {
    fail("cannot use '{}': {}", model.label(), error.what());
  }
  if (model.opset() < opset) {
    try {
      if (has_functions(model)) fail("a local function could not be inlined");
      Model upgraded = upgrade_opset(model, opset);
      tidy(upgraded);
      model = std::move(upgraded);
    } catch (const Error& error) {
      notes.push_back(
          fmt::format("the model stays in opset {}, not {}: {}", model.opset(), opset, error.what()));
    }
  }
  drop_unused_domains(model);
  return {std::move(model), std::move(notes)};
}

}  // namespace planish
