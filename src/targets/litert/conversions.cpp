#include <cmath>

#include "patterns/layers.h"
#include "patterns/operands.h"
#include "patterns/patterns.h"
#include "targets/litert/lowering.h"
#include "targets/litert/target.h"

namespace planish::litert {
namespace {

const Capture x{"x"};

Pattern global_pool_as_reduction() {
  const auto has_space = [](const Value& value) { return value.rank() > 2; };
  return Pattern("global-pool-as-reduction",
                 op_among({"GlobalAveragePool", "GlobalMaxPool"}, {x.where(has_space)}))
      .check([](const Match& match) { return Verdict::accept_if(match.opset() >= 18); })
      .replace([](const Match& match, Rewriter& rewriter) {
        Integers axes = ascending(*match[x].rank());
        axes.erase(axes.begin(), axes.begin() + 2);
        return Values{rewriter.op(match.root().is("GlobalMaxPool") ? "ReduceMax" : "ReduceMean",
                                  {&match[x], rewriter.integers(axes)})};
      });
}

Pattern batch_norm_as_affine() {
  const auto has_channels = [](const Value& value) { return value.rank() >= 2; };
  return Pattern("batch-norm-as-affine", batch_norm(x.where(has_channels)))
      .replace([](const Match& match, Rewriter& rewriter) {
        const Values& inputs = match.root().inputs;
        const Value* epsilon =
            rewriter.scalar(match.root().get<float>("epsilon", 1e-5F), inputs[4]->type.dtype);
        const Value* scale =
            rewriter.op("Div", {inputs[1], rewriter.op("Sqrt", {rewriter.op("Add", {inputs[4], epsilon})})});
        const Value* shift = rewriter.op("Sub", {inputs[2], rewriter.op("Mul", {inputs[3], scale})});
        Integers shape(*match[x].rank() - 1, 1);
        shape[0] = -1;
        const auto by_channel = [&](const Value* numbers) {
          return rewriter.op("Reshape", {numbers, rewriter.integers(shape)});
        };
        return Values{
            rewriter.op("Add", {rewriter.op("Mul", {&match[x], by_channel(scale)}), by_channel(shift)})};
      });
}

}  // namespace

Patterns conversions() {
  return {global_pool_as_reduction(), batch_norm_as_affine(), drop_unused_indices(),
          compute_only_what_is_read(), spell_out_operator([](const Node& node, int64_t /*opset*/) {
            return node.domain.empty() && !has_lowering(node);
          })};
}

}  // namespace planish::litert
