#pragma once

// Private to this folder: a scale and a shift for each channel, folded into the layer that comes before.
//   (W x + b) * scale + shift  =  (W * scale) x + (b * scale + shift)

#include "patterns/operands.h"

namespace planish {

/// Each list has one number, or one for each channel.
struct Affine {
  std::vector<double> scale{1};
  std::vector<double> shift{0};
};

/// A Conv, ConvTranspose, Gemm or MatMul, with the bias that it holds or that is added to it.
class WeightedLayer {
 public:
  /// `result` is that of `core`, or of the Add that gives a MatMul its bias.
  WeightedLayer(const Node& core, const Value& result);

  /// Why the layer's parameters cannot be changed, if they cannot. The other members need them to be.
  std::optional<Verdict> obstacle() const;

  int64_t channels() const;
  /// Whether a constant that is broadcast against the result has at most one number for each channel.
  bool is_per_channel(const Tensor& operand) const;

  /// Accepts, with what `replace` needs as its finding, unless the new parameters would not be finite.
  Verdict fold(const Affine& affine) const;
  static Values replace(const Match& match, Rewriter& rewriter);

 private:
  struct Folded;

  const Tensor& weights() const { return *core_->constant_input(1); }
  bool is_convolution() const { return is_any(*core_, {"Conv", "ConvTranspose"}); }
  Tensor scaled_weights(const std::vector<double>& scale) const;

  const Node* core_;
  const Value* bias_;
};

}  // namespace planish
