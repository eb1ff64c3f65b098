// Groups: a layer's main operator with what a runtime can apply to its result on the way out.

#include "patterns/layers.h"
#include "patterns/operands.h"
#include "patterns/patterns.h"

namespace planish {
namespace {

// An optional part of a group, and what it adds to the name of the group's kind.
struct Part {
  std::string suffix;
  Expr (*wrap)(const Expr&);
};

Pattern chain(std::string name, std::string kind, Expr head, const std::vector<Part>& parts) {
  for (const Part& part : parts) head = one_of({part.wrap(head).as(Capture(part.suffix)), head});
  return Pattern(std::move(name), head).fuse([kind = std::move(kind), parts](const Match& match) {
    std::string full = kind;
    for (const Part& part : parts) {
      if (match.has(Capture(part.suffix))) full += part.suffix;
    }
    return full;
  });
}

// BatchNorm works on axis 1, which holds a Linear's features only in a matrix.
Expr feature_norm(const Expr& input) {
  return batch_norm(input.where([](const Value& value) { return value.rank() == 2; }));
}

}  // namespace

Patterns fusion_patterns() {
  return {
      chain("fuse-attention", "FusedAttention",
            one_of({attention(op("MatMul", {rest()})), op("Attention", {rest()})}), {}),
      chain("fuse-conv", "FusedConv", convolution(),
            {{"BN", batch_norm}, {"Add", residual_add}, {"Act", activation}, {"MaxPool", max_pool}}),
      chain("fuse-linear", "FusedLinear", linear(Capture("core")),
            {{"BN", feature_norm}, {"Act", activation}}),
      chain("fuse-layer-norm", "FusedLayerNorm", op("LayerNormalization", {rest()}), {}),
      chain("fuse-silu", "FusedSiLU", silu(any_value()), {}),
  };
}

}  // namespace planish
