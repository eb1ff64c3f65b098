#include "targets/tensorrt/target.h"

#include <fmt/ranges.h>

#include <ranges>

#include "base/error.h"
#include "graph/shapes.h"
#include "patterns/operands.h"
#include "patterns/patterns.h"
#include "runtime/tensorrt/trtexec.h"

namespace planish {
namespace {

using tensorrt::Version;
using Words = std::vector<std::string>;

bool has_codes(const Model& model, DType codes) {
  return std::ranges::any_of(all_nodes(model.graph()), [&](const Node* node) {
    return node->is("DequantizeLinear") && node->inputs[0]->type.dtype == codes;
  });
}

bool has_half_layers(const Model& model) {
  return std::ranges::any_of(model.graph().nodes, [](const Node& node) {
    const DType dtype = node.output() ? node.output()->type.dtype : DType::undefined;
    return !node.is("Cast") && (dtype == DType::float16 || dtype == DType::bfloat16);
  });
}

Deliverable finish(Version version, Model build, const std::set<std::string>& large, bool half) {
  infer_shapes(build);
  const bool has_types = has_half_layers(build);
  const bool converts = half && !has_types;
  const Words wide = converts ? tensorrt::overflowing_nodes(build, large) : Words{};
  Deliverable result;
  if (!wide.empty()) {
    result.note = fmt::format("{} nodes stay in FP32, since FP16 cannot hold their values: {}{}", wide.size(),
                              fmt::join(wide | std::views::take(3), ", "), wide.size() > 3 ? "..." : "");
  }
  // Types bind the builder, and flags only ask it.
  if (version.is_strongly_typed() ||
      (version.opset() > 17 && (has_types || !wide.empty() || has_codes(build, DType::float8e4m3fn)))) {
    result.model = converts ? tensorrt::to_half(std::move(build), large) : std::move(build);
    result.precisions.by_types = !version.is_strongly_typed();
    return result;
  }
  // With INT8 but no Q/DQ, trtexec would make ranges up.
  result.precisions = {.fp16 = half || has_types, .int8 = has_codes(build, DType::int8)};
  result.model = version.opset() == 17 ? tensorrt::to_opset_17(std::move(build)) : std::move(build);
  // A node that was written out has parts under its name. The type of a Q or DQ is not the builder's to
  // choose.
  for (const Node& node : result.model.graph().nodes) {
    const auto names_it = [&](const std::string& name) {
      return node.name == name || node.name.starts_with(name + "/");
    };
    if (!is_quantizer(node) && std::ranges::any_of(wide, names_it))
      result.precisions.fp32_layers.push_back(node.name);
  }
  return result;
}

// It builds the engine, and times it as Planish would.
Words command(Version version, const Path& model, const CompileOptions& options) {
  Words words{"trtexec", "--onnx=" + model.string(),
              "--saveEngine=" + Path(model).replace_extension(".engine").string()};
  for (const Words& more :
       {tensorrt::build_flags(options), tensorrt::timing_flags(version.major, true, false)})
    words.insert(words.end(), more.begin(), more.end());
  return words;
}

}  // namespace

Target tensorrt_target(Processor /*processor*/, std::string_view version_text, bool fp8) {
  const Version version = tensorrt::parse_version(version_text);
  if (fp8 && version.opset() == 17)
    fail<UsageError>("FP8 needs TensorRT 10.1 or later, not {}", version.text());
  Patterns convert = simplification_patterns();
  std::ranges::move(tensorrt::conversions(version), back_inserter(convert));
  // It would undo scale-the-queries.
  Patterns lower = without(convert, "one-attention-scale");
  for (const Patterns& more : {lowering_patterns(), tensorrt::late_conversions(), {spatial_mean_as_pool()}})
    lower.insert(lower.end(), more.begin(), more.end());
  // Opset 20 has Gelu, and float16 scales.
  return {.description = {.target = "tensorrt",
                          .opset = std::min(version.opset(), 20),
                          .arithmetic = {.activation_type = fp8 ? DType::float8e4m3fn : DType::int8,
                                         .quantizes_inputs_only = true},
                          .version = version.text()},
          .convert = std::move(convert),
          .fuse = fusion_patterns(),
          .lower = std::move(lower),
          .kernels = tensorrt::kernels(fp8),
          .check = [version](const Model& model) { return tensorrt::check(model, version); },
          .runtime = "tensorrt",
          .compiler = Compiler{tensorrt::large_tensors, std::bind_front(finish, version),
                               std::bind_front(command, version)}};
}

}  // namespace planish
