#pragma once

#include "rewrite/rewriter.h"

// What patterns ask of nodes and values, and what they build, in a way that holds in every opset.

namespace planish {

using Integers = std::vector<int64_t>;

bool is_any(const Node& node, std::initializer_list<std::string_view> onnx_ops);

/// Whether the node may give other results for the same inputs.
bool is_random(const Node& node);

/// QuantizeLinear and its kin. Runtimes choose their kernels by where these stand, so they stay as they are.
bool is_quantizer(const Node& node);

/// A list that older opsets hold in `attribute` and newer ones in input `operand`. `absent` if the node has
/// neither; empty if it is only known at run time.
std::optional<Integers> integers(const Node& node, std::string_view attribute, size_t operand,
                                 std::optional<Integers> absent = Integers{});

/// The number in a constant that has one element.
std::optional<double> single_number(const Value& value);

/// Matches a constant that has one element, whatever its rank.
Expr any_number();

/// Matches a constant whose elements all equal `number`.
Expr filled_with(double number);

/// Whether the result of a node with two operands, one of them a single number, has the rank of the other.
bool keeps_rank(const Value& result);
double number_operand(const Node& node);

/// A Mul or Div of `input` by a single number, and the factor that such a node applies.
Expr rescaled(const Expr& input);
double scale_factor(const Node& node);

Expr reciprocal(const Expr& input);

/// Empty unless every dimension is fixed.
std::optional<Shape> shape_of(const Value& value);

/// Each of these is true only where it is certain.
bool same_shape(const Value& a, const Value& b);
bool broadcasts_into(const Value& operand, const Value& target);

/// Whether both have the same sizes in their last `count` axes.
bool same_last_sizes(const Value& a, const Value& b, int64_t count);

bool holds_floats(const Value& value);

/// Empty unless the node is a Transpose whose order of axes is known and valid.
std::optional<Integers> permutation(const Node* node);

/// 0, 1, 2...
Integers ascending(size_t count);
/// The order of axes that undoes `order`.
Integers inverse_of(const Integers& order);

/// Whether the node is in no group, and each element of its result depends on one of each operand.
bool is_elementwise(const Node* node);

/// The axis counted from the front.
inline int64_t from_front(int64_t axis, int64_t rank) { return axis < 0 ? axis + rank : axis; }

/// A replacement that is a captured value.
Pattern::Replace by(const Capture& capture);

}  // namespace planish
