#include "targets/litert/target.h"

#include "base/error.h"
#include "graph/model_copy.h"
#include "graph/normalize.h"
#include "graph/shapes.h"
#include "patterns/operands.h"
#include "patterns/patterns.h"
#include "targets/litert/lowering.h"

namespace planish {
namespace {

// The first with Gelu.
constexpr int64_t opset = 20;

Patterns joined(std::initializer_list<Patterns> lists) {
  Patterns all;
  for (const Patterns& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

void make_ports_channels_last(Model& model) {
  const auto transpose = [&](const Value& value, const Integers& order) {
    return model
        .emit(model.graph(), node_after(model, value.producer),
              {.op = "Transpose", .attributes = {{"perm", order}}, .name = value.name + "/layout"}, {&value})
        .output();
  };
  for (const Value* output : Values(model.graph().outputs)) {
    if (output->rank() == 4 && output->producer && output->is_output())
      model.move_output(*output, *transpose(*output, to_channels_last));
  }
  for (const Value* input : model.graph().inputs) {
    if (input->rank() != 4) continue;
    const Value* usual = transpose(*input, to_channels_first);
    model.replace_uses(*input, *usual);
    model.set_input(*usual->producer, 0, input);
    model.edit(*input).type.dims = reordered(*input->type.dims, to_channels_last);
    model.edit(*input).declaration.reset();
  }
}

// Sizes are fixed by now, so much folds that could not when the model was planned.
litert::Lowered lower(const Model& source, const PortOptions& ports) {
  Model model = normalize(source, opset).model;
  for (const Node* node : all_nodes(model.graph())) model.edit(*node).group.reset();
  Plan unrecorded;
  Engine engine({.evaluator = evaluate_on(onnxruntime())}, unrecorded);
  engine.rewrite(model, Phase::lower, joined({simplification_patterns(), lowering_patterns()}));
  engine.rewrite(model, Phase::lower,
                 joined({without(simplification_patterns(), "recompose-batch-norm"), litert::conversions()}));
  if (ports.channels_last) make_ports_channels_last(model);
  engine.rewrite(model, Phase::lower, litert::layout_patterns());
  return litert::lower(model, ports);
}

Tensor convert(const Model& model, const PortOptions& ports) {
  litert::Lowered lowered = lower(model, ports);
  if (!lowered.obstacles.empty()) throw Error(to_message(lowered.obstacles[0], "litert", model.label()));
  lowered.file.metadata = model.metadata;
  return litert::encode(lowered.file);
}

std::vector<Finding> check(Model model) {
  for (const Value* input : model.graph().inputs) {
    if (auto& dims = model.edit(*input).type.dims; dims && !dims->empty() && !dims->front().is_fixed()) {
      dims->front() = {1};
      model.edit(*input).declaration.reset();
    }
  }
  return lower(model, {}).obstacles;
}

}  // namespace

Target litert_target(Processor /*processor*/, std::string_view version, bool fp8) {
  if (!version.empty()) fail<UsageError>("litert takes no target version: its files are the same for all");
  if (fp8) fail<UsageError>("litert has no FP8 kernels; that precision is for --target tensorrt");
  return {.description = {.target = "litert",
                          .opset = opset,
                          .arithmetic = {.activation_type = DType::int8,
                                         .needs_symmetric_weights = true,
                                         .fixes_output_scales = true}},
          .convert = simplification_patterns(),
          .fuse = fusion_patterns(),
          .lower = joined({without(simplification_patterns(), "recompose-hard-swish"),
                           lowering_patterns(),
                           {split_hard_swish(), spatial_mean_as_pool()}}),
          .kernels = litert::kernels(),
          .check = check,
          .runtime = "litert",
          .converter = Converter{".tflite", convert}};
}

}  // namespace planish
