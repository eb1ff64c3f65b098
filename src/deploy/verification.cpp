#include "deploy/verification.h"

#include <cmath>

#include "base/error.h"
#include "graph/extract.h"
#include "graph/io.h"
#include "recovery/replay.h"

namespace planish {
namespace {

double steps_from_simulation(const Runtime& runtime, const Model& build, const Node& node, Replay& replay) {
  const Value& codes = *node.inputs[0]->producer->inputs[0];
  const Value* result = node.output();
  if (result->uses.size() == 1 && result->uses[0].node->is("QuantizeLinear"))
    result = result->uses[0].node->output();
  const Feed input = replay.compute(build, codes);
  Model part = extract(build, {&codes}, {result});
  part.edit(*part.graph().inputs[0]).type.dims = to_dims(input[0].shape());
  const Artifact alone = to_image(part);
  return steps_between(onnxruntime().load(alone, {.threads = 1, .optimize = false})->run(input)[0],
                       runtime.load(alone, {.threads = 1})->run(input)[0]);
}

}  // namespace

double steps_between(const Tensor& simulated, const Tensor& found) {
  const std::vector<double> wanted = simulated.to_doubles();
  const std::vector<double> got = found.to_doubles();
  double difference = 0;
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (std::isnan(got.at(index)) && !std::isnan(wanted[index])) return INFINITY;
    difference = std::max(difference, std::abs(wanted[index] - got[index]));
  }
  if (!is_float(simulated.dtype()) || difference == 0) return difference;
  const auto [low, high] = std::ranges::minmax(wanted);
  return 255 * difference / std::max(std::max(high, 0.0) - std::min(low, 0.0), 1e-30);
}

std::map<std::string, LayerCheck> check_layers(const Runtime& runtime, const Placement& placement,
                                               const Model& build, const std::vector<Layer>& profile,
                                               const Feed& feed, Progress& progress) {
  std::set<std::string> in_integers;
  for (const Layer& layer : profile) {
    // The runtime adds a suffix each time it rewrites a node.
    const size_t end = std::min(layer.name.find("_token_"), layer.name.find("/MatMulAddFusion"));
    if (layer.integer) in_integers.insert(layer.name.substr(0, end));
  }
  std::map<std::string, LayerCheck> checks;
  // An accelerator that takes many layers as one tells nothing of each.
  if (std::ranges::any_of(profile, &Layer::is_opaque)) return {};
  for (const Kernel* kernel : placement.int8_layers())
    checks[kernel->id()].ran_in_integers = in_integers.contains(kernel->id());

  progress.begin("Verifying layers", checks.size());
  Replay replay(exact_onnxruntime(), build.signature().inputs, {feed});
  for (const Node& node : build.graph().nodes) {
    const auto check = checks.find(node.name);
    if (check == checks.end()) continue;
    // A dynamic layer has no codes to start from.
    if (const Node* maker = node.inputs[0]->producer; !maker || !maker->is("DequantizeLinear")) {
      progress.advance();
      continue;
    }
    try {
      check->second.steps_from_simulation = steps_from_simulation(runtime, build, node, replay);
    } catch (const Error& error) {
      progress.note(fmt::format("layer '{}' and those after it were not compared with their simulation: {}",
                                node.name, error.what()));
      break;
    }
    progress.advance();
  }
  return checks;
}

}  // namespace planish
