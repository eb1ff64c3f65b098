#include <fmt/ranges.h>

#include "base/error.h"
#include "graph/extract.h"
#include "graph/fingerprint.h"
#include "graph/io.h"
#include "graph/shapes.h"
#include "targets/onnxruntime/target.h"

// What the runtime supports depends on its version and on how it was built, so this asks the installed one.

namespace planish {
namespace {

// Empty if the runtime loads the model.
std::string load_error(const Model& model) {
  try {
    onnxruntime().load(to_image(model), {.threads = 1, .optimize = false});
    return "";
  } catch (const Error& error) {
    const std::string message = error.what();
    const size_t cause = message.find("': ");
    return cause == std::string::npos ? message : message.substr(cause + 3);
  }
}

// The node as a model of its own. Types that are unknown, as behind an unknown operator, are taken for
// float32.
Model alone(const Model& model, const Node& node) {
  Values inputs;
  for (const Value* input : node.inputs) {
    if (input && !input->constant() && std::ranges::count(inputs, input) == 0) inputs.push_back(input);
  }
  Values outputs = node.outputs;
  std::erase(outputs, nullptr);
  Model part = extract(model, inputs, outputs);
  for (const Value* input : part.graph().inputs) {
    if (input->type.dtype == DType::undefined) part.edit(*input).type.dtype = DType::float32;
  }
  return part;
}

// The newest opset in which the runtime loads anything.
int64_t newest_opset(int64_t at_most) {
  for (int64_t opset = at_most; opset > 7; --opset) {
    const auto text = R"(<ir_version: 8, opset_import: ["" : {}]> g (float x) => (float y) {{ y = Abs(x) }})";
    if (load_error(parse_model(fmt::format(fmt::runtime(text), opset))).empty()) return opset;
  }
  return 7;
}

Finding explain(const Model& model, const Node& node, const std::string& error) {
  Finding finding{.node = node.name, .op = node.domain.empty() ? node.op : node.domain + "." + node.op};
  const std::string runtime = "ONNX Runtime " + onnxruntime().version();
  if (!operator_version(model, node) && error.find("not a registered") != std::string::npos) {
    finding.problem = fmt::format("{} does not know this operator", runtime);
    finding.remedy =
        "export it as standard operators, or register its custom operator library in your application";
  } else if (error.find("Could not find an implementation") != std::string::npos) {
    std::vector<std::string_view> types;
    for (const Value* input : node.inputs) {
      if (input && std::ranges::count(types, to_string(input->type.dtype)) == 0)
        types.push_back(to_string(input->type.dtype));
    }
    finding.problem = fmt::format("{} has no CPU kernel for it on {} in opset {}", runtime,
                                  fmt::join(types, " and "), model.opsets.at(node.domain));
    finding.remedy = types.empty() || types[0] == "float32"
                         ? "upgrade ONNX Runtime, or export it in another opset or as other operators"
                         : "cast its inputs to float32 or int64, and its result back";
  } else {
    finding.problem = error;
    finding.remedy = "correct the node's inputs or attributes where the model is exported";
  }
  return finding;
}

std::vector<Finding> unsupported_nodes(const Model& model) {
  std::vector<Finding> findings;
  std::map<Digest, std::string> errors;
  for (const Node* node : all_nodes(model.graph())) {
    const auto is_typed = [](const Value* input) { return !input || input->type.dtype != DType::undefined; };
    if (!node->subgraphs.empty() ||
        (operator_version(model, *node) && !std::ranges::all_of(node->inputs, is_typed)))
      continue;
    Hasher form;
    form.add(fingerprint(*node));
    for (const Value* input : node->inputs) {
      form.add(input ? fmt::format("{}{}", to_string(input->type.dtype),
                                   to_string(input->type.dims.value_or(Dims{})))
                     : "");
    }
    const auto [entry, is_new] = errors.try_emplace(form.digest());
    if (is_new) entry->second = load_error(alone(model, *node));
    if (!entry->second.empty()) findings.push_back(explain(model, *node, entry->second));
  }
  return findings;
}

std::vector<Finding> load_failures(const Model& model) {
  const std::string error = load_error(model);
  if (error.empty()) return {};
  const int64_t newest = newest_opset(model.opset());
  if (newest < model.opset()) {
    return {{.problem = fmt::format("the model is in opset {}, and ONNX Runtime {} loads up to {}",
                                    model.opset(), onnxruntime().version(), newest),
             .remedy = fmt::format("upgrade ONNX Runtime, or export in opset {}", newest)}};
  }
  if (error.find("IR version") != std::string::npos) {
    return {{.problem = error, .remedy = "upgrade ONNX Runtime, or export with an older ir_version"}};
  }
  std::vector<Finding> findings = unsupported_nodes(model);
  if (findings.empty())
    findings.push_back({.problem = error, .remedy = "correct the model where it is exported"});
  return findings;
}

// The integer weights of a quantized layer, in either of ONNX's two forms.
const Tensor* integer_weights(const Node& node) {
  if (node.is("QLinearConv") || node.is("QLinearMatMul")) return node.constant_input(3);
  if (node.is("ConvInteger") || node.is("MatMulInteger")) return node.constant_input(1);
  if (!node.is("Conv") && !node.is("Gemm") && !node.is("MatMul")) return nullptr;
  const auto dequantizer = [&](size_t operand) {
    const Node* maker = node.inputs[operand]->producer;
    return maker && maker->is("DequantizeLinear") ? maker : nullptr;
  };
  return dequantizer(0) && dequantizer(1) ? dequantizer(1)->constant_input(0) : nullptr;
}

std::optional<Finding> saturation(const Node& node, const Arithmetic& arithmetic) {
  const Tensor* weights = integer_weights(node);
  if (!weights || weights->dtype() != DType::int8 || weights->size() == 0) return std::nullopt;
  const bool depthwise =
      weights->rank() > 2 && weights->shape()[1] == 1 && node.get<int64_t>("group", 1) == weights->shape()[0];
  const auto [low, high] = std::ranges::minmax(weights->values<int8_t>());
  const int reach = std::max<int>(-low, high);
  if (depthwise || arithmetic.weight_limit == 127 || reach <= arithmetic.weight_limit) return std::nullopt;
  return Finding{Finding::Severity::warning, node.name, node.op,
                 fmt::format("its weights reach {}, and past {} sums saturate on x86 without VNNI", reach,
                             arithmetic.weight_limit),
                 "quantize the float model with Planish, or run it only on processors with VNNI or on Arm"};
}

}  // namespace

std::vector<Finding> check_for_onnxruntime(const Model& model, const Description& description) {
  // Loads the library here, so that its absence is not taken for a fault of the model.
  onnxruntime();
  std::vector<Finding> findings = load_failures(model);
  for (const Node* node : all_nodes(model.graph())) {
    if (auto finding = saturation(*node, description.arithmetic)) findings.push_back(std::move(*finding));
  }
  return findings;
}

}  // namespace planish
