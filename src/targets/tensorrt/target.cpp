#include "targets/tensorrt/target.h"

#include <fmt/ranges.h>

#include <ranges>

#include "patterns/patterns.h"

namespace planish {
namespace {

Deliverable finish(tensorrt::Version version, Model build, const Model& in_float, const Dataset& data,
                   Progress& progress) {
  const std::set<std::string> large = tensorrt::large_tensors(in_float, data, progress);
  const std::vector<std::string> wide = tensorrt::overflowing_nodes(build, large);
  Deliverable result{.model = Model(), .command = {"trtexec"}, .file_option = "--onnx="};
  if (!wide.empty()) {
    result.note = fmt::format("{} nodes stay in FP32, since FP16 cannot hold their values: {}{}", wide.size(),
                              fmt::join(wide | std::views::take(3), ", "), wide.size() > 3 ? "..." : "");
  }
  // Types bind the builder, and flags only ask it.
  if (version.is_strongly_typed() || (version.major >= 10 && !wide.empty())) {
    result.model = tensorrt::to_half(std::move(build), large);
    if (!version.is_strongly_typed()) result.command.emplace_back("--stronglyTyped");
    return result;
  }
  result.model = version.opset() == 17 ? tensorrt::to_opset_17(std::move(build)) : std::move(build);
  result.command.insert(result.command.end(), {"--fp16", "--int8"});
  if (!wide.empty()) {
    result.command.insert(
        result.command.end(),
        {"--precisionConstraints=obey", fmt::format("--layerPrecisions={}:fp32", fmt::join(wide, ":fp32,"))});
  }
  return result;
}

}  // namespace

Target tensorrt_target(Processor /*processor*/, std::string_view version_text) {
  const tensorrt::Version version = tensorrt::parse_version(version_text);
  Patterns lower = simplification_patterns();
  std::ranges::move(lowering_patterns(), back_inserter(lower));
  lower.push_back(spatial_mean_as_pool());
  // Opset 20 has Gelu, and float16 scales.
  return {.description = {.target = "tensorrt",
                          .opset = std::min(version.opset(), 20),
                          .arithmetic = {.activation_type = DType::int8, .quantizes_inputs_only = true},
                          .version = version.text()},
          .convert = simplification_patterns(),
          .fuse = fusion_patterns(),
          .lower = std::move(lower),
          .kernels = tensorrt::kernels(),
          .check = [version](const Model& model) { return tensorrt::check(model, version); },
          .finish = std::bind_front(finish, version)};
}

}  // namespace planish
