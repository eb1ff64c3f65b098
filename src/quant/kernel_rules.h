#pragma once

#include "quant/kernel.h"

// What the kernel rules of all targets have in common.

namespace planish {

/// Why a node with weights cannot run in integers; empty if it can.
using Obstacle = std::string (*)(const Node& node, int64_t opset);

/// The obstacles that a Conv, ConvTranspose, Gemm or MatMul has on every target.
std::string weights_obstacle(const Node& node, int64_t opset);

/// A MatMul by a constant, and the Add of its bias if there is one.
Expr matmul_with_bias();

KernelRule weighted_rule(const std::string& name, const Expr& expr, Obstacle obstacle, bool float_result);

/// `inner`, and perhaps an activation that the range of its integer result can stand for.
Expr clamped(const Expr& inner);

/// Of float nodes that pass `fits`. The constants of a rescaling one have to be exact in 8 bits.
KernelRule rescaling_rule(std::vector<std::string> ops, bool (*fits)(const Node&));
KernelRule moving_rule(std::vector<std::string> ops, bool (*fits)(const Node&));
/// For a HardSigmoid that no kernel before it has taken in.
KernelRule lone_hard_sigmoid_rule();

/// As the last rule: it gives the reason for each heavy layer that no other took.
KernelRule without_integer_form(Obstacle obstacle);

}  // namespace planish
