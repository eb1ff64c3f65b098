#include "patterns/layers.h"
#include "patterns/patterns.h"
#include "rewrite/rewriter.h"

namespace planish {

Pattern spatial_mean_as_pool() {
  const Capture x{"x"};
  return Pattern("spatial-mean-as-pool", op("ReduceMean", {x, optional_operand(constant())}))
      .check([=](const Match& match) {
        const Tensor* given = match.root().constant_input(1);
        auto axes = given ? given->to_int64s() : match.root().get<std::vector<int64_t>>("axes", {});
        for (int64_t& axis : axes) axis = (axis + 4) % 4;
        std::ranges::sort(axes);
        return Verdict::accept_if(match[x].type.dtype == DType::float32 && match[x].rank() == 4 &&
                                  axes == Shape{2, 3});
      })
      .replace([=](const Match& match, Rewriter& rewriter) {
        const Value* pooled = rewriter.op("GlobalAveragePool", {&match[x]});
        return Values{match.root().get<int64_t>("keepdims", 1) != 0 ? pooled
                                                                    : rewriter.op("Flatten", {pooled})};
      });
}

Pattern drop_unused_indices() {
  const Capture x{"x"};
  const auto has_indices = [](const Value& result) { return result.producer->outputs.size() > 1; };
  return Pattern("drop-unused-indices", max_pool(x).where(has_indices))
      .replace([=](const Match& match, Rewriter& rewriter) {
        return Values{rewriter.op("MaxPool", {&match[x]}, match.root().attributes)};
      });
}

}  // namespace planish
