#pragma once

#include "graph/model.h"

namespace planish {

/// A node of this domain is ONNX's operator of the same name, but its first operand and its result have their
/// channels last. Its other operands and its attributes stay as they are. No such node is ever saved.
inline constexpr std::string_view channels_last_domain = "planish.channels_last";

/// Infers the type of every value from the model's inputs. Shapes that the file declares further in are not
/// believed: they go stale when someone edits the inputs. Every dimension of a known rank ends up fixed or
/// with a symbol, and equal symbols mean equal sizes.
void infer_shapes(Model& model);

/// The same for the results of one node, whose inputs and nested graphs are inferred.
void infer_node(Model& model, const Node& node);

/// The elements of a short integer tensor, constant or not, as far as they are known.
std::optional<Terms> known_elements(const Value& value);

/// The version in which ONNX last changed the node's operator; empty if ONNX does not define it in this
/// opset.
std::optional<int> operator_version(const Model& model, const Node& node);

/// Throws if an operator that ONNX defines has the wrong inputs, outputs or attributes.
void check_node(const Model& model, const Node& node);

}  // namespace planish
