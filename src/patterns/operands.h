#pragma once

#include "rewrite/rewriter.h"

// What patterns ask of nodes and values, and what they build, in a way that holds in every opset.

namespace planish {

using Integers = std::vector<int64_t>;

bool is_any(const Node& node, std::initializer_list<std::string_view> onnx_ops);

/// Whether the node may give other results for the same inputs.
bool is_random(const Node& node);

/// A list that older opsets hold in `attribute` and newer ones in input `operand`. `absent` if the node has
/// neither; empty if it is only known at run time.
std::optional<Integers> integers(const Node& node, std::string_view attribute, size_t operand,
                                 std::optional<Integers> absent = Integers{});

/// The number in a constant that has one element.
std::optional<double> single_number(const Value& value);

/// Matches a constant that has one element, whatever its rank.
Expr any_number();

/// Empty unless every dimension is fixed.
std::optional<Shape> shape_of(const Value& value);

/// Each of these is true only where it is certain.
bool same_shape(const Value& a, const Value& b);
bool broadcasts_into(const Value& operand, const Value& target);

bool holds_floats(const Value& value);

/// The axis counted from the front.
inline int64_t from_front(int64_t axis, int64_t rank) { return axis < 0 ? axis + rank : axis; }

/// A replacement that is a captured value.
Pattern::Replace by(const Capture& capture);

/// A replacement that is one operator applied to a captured value.
Pattern::Replace by(std::string onnx_op, const Capture& capture, Attributes attributes = {});

/// Refuses if the model's opset is older than the one that brought the operator.
Verdict needs_opset(const Match& match, std::string_view onnx_op, int64_t opset);

}  // namespace planish
