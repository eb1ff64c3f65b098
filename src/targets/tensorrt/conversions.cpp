#include "patterns/layers.h"
#include "patterns/operands.h"
#include "patterns/patterns.h"
#include "targets/tensorrt/target.h"

namespace planish::tensorrt {
namespace {

const Capture x{"x"};
const Capture scores{"scores"};
const Capture weights{"weights"};

// Then the pool, the layer and its activation need no reformatting in between.
Pattern flatten_linear_to_conv() {
  const auto is_one_pixel = [](const Value& value) {
    return value.rank() == 4 && value.size(1) && value.size(2) == 1 && value.size(3) == 1;
  };
  const Expr flat = op_among({"Flatten", "Reshape", "Squeeze"}, {x.where(is_one_pixel), rest()});
  return Pattern("flatten-linear-to-conv",
                 op("Gemm", {flat, constant().as(weights), optional_operand(constant())}))
      .check([](const Match& match) {
        const Node& gemm = match.root();
        const Tensor* bias = gemm.constant_input(2);
        // A module that trains keeps its Linear.
        return Verdict::accept_if(match.variables().empty() && gemm.inputs[0]->size(1) == match[x].size(1) &&
                                  gemm.get<int64_t>("transA", 0) == 0 && gemm.get<float>("alpha", 1) == 1 &&
                                  gemm.get<float>("beta", 1) == 1 && match[x].type.dtype == DType::float32 &&
                                  (!bias || (bias->rank() == 1 && bias->size() == gemm.output()->size(1))));
      })
      .replace([](const Match& match, Rewriter& rewriter) {
        const Node& gemm = match.root();
        const Value* rows = &match[weights];
        if (gemm.get<int64_t>("transB", 0) == 0) rows = rewriter.op("Transpose", {rows});
        Values inputs{&match[x], rewriter.op("Unsqueeze", {rows, rewriter.integers({2, 3})})};
        if (gemm.input(2)) inputs.push_back(gemm.input(2));
        const Node& conv = rewriter.node({.op = "Conv", .name = gemm.name}, inputs, 1);
        return Values{
            rewriter.node({.op = "Flatten", .name = gemm.name + "/flatten"}, {conv.output()}, 1).output()};
      });
}

Pattern pool_of_one_pixel() {
  return Pattern("remove-pool-of-one-pixel", op_among({"GlobalAveragePool", "GlobalMaxPool"}, {x}))
      .check([](const Match& match) {
        return Verdict::accept_if(match[x].rank() == 4 && match[x].size(2) == 1 && match[x].size(3) == 1);
      })
      .replace(by(x));
}

// Without a mask no row is empty, and the guard would keep TensorRT from fusing the attention.
Pattern idle_softmax_guard() {
  const Expr softmax = op("Softmax", {optionally(rescaled, op("MatMul", {rest()}))}).as(weights);
  return Pattern("remove-softmax-guard", op("Where", {op("IsNaN", {softmax}), any_number(), weights}))
      .sharing_inner_nodes()
      .replace(by(weights));
}

// TensorRT fuses this form, in which the scores are also further from FP16's limit.
Pattern scale_on_queries() {
  const auto goes_to_softmax = [](const Value& result) {
    const Value* next = &result;
    while (next->uses.size() == 1 && is_any(*next->uses[0].node, {"Add", "Where", "Reshape"}))
      next = next->uses[0].node->output();
    return next->uses.size() == 1 && next->uses[0].node->is("Softmax");
  };
  const auto is_computed = [](const Value& value) { return !value.constant(); };
  const Expr product = op("MatMul", {x, any_value().where(is_computed)}).as(scores);
  return Pattern("scale-the-queries", rescaled(product).where(goes_to_softmax))
      .replace([](const Match& match, Rewriter& rewriter) {
        const Node& product = match.node(scores);
        const Value* factor = rewriter.scalar(scale_factor(match.root()), match[x].type.dtype);
        const Node& scaled = rewriter.node({.op = "Mul", .name = match.root().name}, {&match[x], factor}, 1);
        return Values{rewriter.redo(product, {scaled.output(), product.inputs[1]})};
      });
}

// Gelu and Mish stay whole until the file is written, so that they are fused and quantized as for any
// version.
Pattern by_definition(Version version) {
  return spell_out_operator([version](const Node& node, int64_t opset) {
    return is_any(node, {"Attention", "CenterCropPad", "GroupNormalization", "RMSNormalization",
                         "RotaryEmbedding"}) &&
           !takes(node, version, opset);
  });
}

}  // namespace

Patterns conversions(Version version) {
  return {by_definition(version), drop_unused_indices(), pool_of_one_pixel(), idle_softmax_guard(),
          flatten_linear_to_conv()};
}

Patterns late_conversions() { return {scale_on_queries()}; }

}  // namespace planish::tensorrt
