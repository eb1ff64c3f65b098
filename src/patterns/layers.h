#pragma once

#include "rewrite/expr.h"

// The parts that layers are made of, for the fusions here and for targets' own patterns.

namespace planish {

/// Conv or ConvTranspose.
Expr convolution();

/// Gemm, or MatMul with a constant matrix and perhaps an Add of one constant for each column.
/// `core` is bound to the result of the Gemm or MatMul.
Expr linear(const Capture& core);

/// BatchNormalization with fixed statistics.
Expr batch_norm(const Expr& input);

/// An Add of `input` and a computed value that is not broadcast.
Expr residual_add(const Expr& input);

/// Mul(x, Sigmoid(x))
Expr silu(const Expr& input);

/// Relu, Clip with constant bounds, LeakyRelu, PRelu, Elu, Gelu, SiLU, HardSwish, HardSigmoid, Sigmoid, Tanh
/// or Mish, the last also as x * tanh(softplus(x)).
Expr activation(const Expr& input);

/// A Relu, or a Clip with constant bounds.
Expr clamp(const Expr& input);

/// MaxPool without its indices.
Expr max_pool(const Expr& input);

/// MatMul(Softmax(scores), v), where the scores may first be scaled, and masked by Add or Where.
Expr attention(const Expr& scores);

struct Bounds {
  double low;
  double high;
  bool operator==(const Bounds&) const = default;
};

/// Empty unless the node is a Relu, or a Clip with constant bounds. An open side is infinite.
std::optional<Bounds> clamp_bounds(const Node& node);

/// For the result of a Softmax or LogSoftmax, with the default axis of opset 13.
bool is_over_last_axis(const Value& softmax);

/// Whether a BatchNormalization uses the statistics of the batch instead of its stored ones.
bool is_training(const Node& batch_norm);

/// Whether `operand`, broadcast against a result of rank `rank`, varies along one axis at most, which has
/// `channels` elements and is followed by `later_axes` others.
bool is_per_channel(const Tensor& operand, int64_t channels, int64_t later_axes, int64_t rank);

}  // namespace planish
