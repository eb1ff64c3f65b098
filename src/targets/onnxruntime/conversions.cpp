#include "patterns/patterns.h"
#include "rewrite/rewriter.h"
#include "targets/onnxruntime/target.h"

namespace planish {
namespace {

Pattern plain_average_pool() {
  const auto has_idle_dilations = [](const Value& result) {
    const auto* dilations = result.producer->find<std::vector<int64_t>>("dilations");
    return dilations && std::ranges::all_of(*dilations, [](int64_t dilation) { return dilation == 1; });
  };
  return Pattern("plain-average-pool", op("AveragePool", {any_value()}).where(has_idle_dilations))
      .replace([](const Match& match, Rewriter& rewriter) {
        Attributes attributes = match.root().attributes;
        std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "dilations"; });
        return Values{rewriter.redo(match.root(), match.root().inputs, attributes)};
      });
}

}  // namespace

Patterns onnxruntime_conversions() {
  return {split_hard_swish(), transposed_conv_as_conv(), spatial_mean_as_pool(), plain_average_pool()};
}

}  // namespace planish
