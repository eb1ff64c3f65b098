#pragma once

#include <unordered_set>

#include "targets/litert/builder.h"

// Private to the lowering: one node on its way into the file, and the rules that take it there.

namespace planish::litert {

/// Thrown by a rule for a form of its operator that it cannot write.
struct Obstacle : std::exception {
  Obstacle(std::string problem, std::string remedy)
      : problem(std::move(problem)), remedy(std::move(remedy)) {}
  std::string problem;
  std::string remedy;
};

/// What the lowering has done so far.
struct State {
  Builder builder;
  std::unordered_map<const Value*, Id> ids;
  /// Nodes that are in the file already, or that an operator before them took in.
  std::unordered_set<const Node*> done;
};

class Step {
 public:
  Step(State& state, const Node& node) : to(state.builder), node(node), state_(state), last_(node.output()) {}

  Builder& to;
  const Node& node;

  /// Perhaps with codes. The integers that a Q makes keep theirs only for a DQ, or a node that just moves
  /// them.
  Id operator[](size_t operand) const;
  Id id_of(const Value& value) const;
  Id floats(size_t operand) const { return to.floats((*this)[operand]); }
  Shape result_shape(size_t index = 0) const { return *shape_of(*node.outputs[index]); }
  /// The attribute, counted from the front of the first operand.
  int64_t axis(int64_t fallback) const {
    return from_front(node.get<int64_t>("axis", fallback), *node.inputs[0]->rank());
  }

  /// As `integers`, and an obstacle if the list is only known at run time.
  Integers list(std::string_view attribute, size_t operand, Integers absent = {}) const;
  /// The number in an optional operand, which has to be constant.
  double number(size_t operand, double absent) const;

  /// The only reader of what the step makes so far, or null.
  const Node* only_reader() const;
  /// Makes that reader's result the step's own.
  void take_in(const Node& reader);
  /// Takes in an activation if `fuses`, and has codes if `in_integers` and the result goes to Qs alone.
  Finish finish(bool in_integers, bool fuses = true);

  void define(Id id) { define(*last_, id); }
  void define(const Value& value, Id id);

 private:
  void skip_to_quantized_clamp();

  State& state_;
  const Value* last_;
};

/// Floats of any width are float32 in the file.
inline DType stored_type(DType dtype) { return is_float(dtype) ? DType::float32 : dtype; }

/// `none` unless the node, which may be null, is a clamp that an operator can end in.
Activation activation_of(const Node* node);

/// Those of a Q or DQ, for codes that are stored as int8 or int32.
Quantization codes_of(const Node& quantizer);

bool only_moves(const Node& node);

/// Empty unless all that reads the value quantizes it alike, at once or after moving its elements.
Quantization wanted_codes(const Value& value);

using Rule = std::function<void(Step&)>;
/// By ONNX's name of the operator.
using Rules = std::map<std::string, Rule, std::less<>>;

Rules convolution_rules();
Rules product_rules();
/// Pools, resizing and the like.
Rules spatial_rules();
/// Elementwise operators, reductions and normalizations.
Rules math_rules();
/// Those that move or pick elements.
Rules shape_rules();
Rules quantizer_rules();

}  // namespace planish::litert
