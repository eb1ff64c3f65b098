#pragma once

#include "rewrite/engine.h"

namespace planish {

/// What a kernel does with integers.
enum class Role {
  weighted,   ///< Multiplies by constant weights. This is where INT8 saves time.
  rescaling,  ///< Computes on integers, with a scale for each input and for the result: Add, Concat, pools.
  moving,     ///< Only moves or picks values, so its results share the scale of its input: Reshape, MaxPool.
  floating,   ///< Has no integer form. The rule's check gives the reason, as a std::string finding.
  // For compilers that fuse whatever lies between a DQ and the next Q:
  residual,   ///< An Add that joins the kernel of one input if the other is quantized.
  averaging,  ///< Computes on integers if there are integer kernels on both sides.
  passing,    ///< Is fused, or lets a Q move across it, and so needs none of its own.
};

/// What is quantized of a layer that stays in float, to study the effect of that alone.
enum class Half { none, input, weights };

/// Which layers quantize their float inputs as they run, where the target has such kernels. Each takes in
/// those before it.
enum class Dynamic { none, linear, all };

/// Why a weighted kernel stays in float unless INT8 is asked for.
struct Doubt {
  enum class Kind {
    none,
    disputed,  ///< A search on the device may try it.
    small,     ///< It is quantized only in a model that has nothing larger.
  };
  Kind kind = Kind::none;
  std::string reason;
};

/// An integer kernel of a target, as a pattern. It binds `kernel_main` to the result of its main node. It may
/// also hold a bias Add, bound to `kernel_bias`, and end in a Relu, a Clip with constant bounds, or a
/// HardSigmoid.
struct KernelRule {
  Pattern pattern;
  Role role;
  /// A weighted kernel that can write floats, as well as integers.
  bool float_result = false;
  Doubt doubt;
  /// From this setting on, a weighted kernel that is given floats quantizes each row, or each picture, by its
  /// own range, and writes floats.
  std::optional<Dynamic> dynamic_from;
  /// A rescaling kernel that wants its inputs on the scale of its result.
  bool joins_scales = false;
  /// A floating kernel without weights: the plan lists it, and counts of layers leave it out.
  bool is_minor = false;
};

extern const Capture kernel_main;
extern const Capture kernel_bias;

/// Nodes of a float model that the target runs as one kernel, and the precision that it gets.
struct Kernel {
  Role role;
  bool float_result = false;
  const Node* node = nullptr;
  const Node* bias_add = nullptr;
  const Node* clamp = nullptr;

  /// The one that it reads as integers, unless it is rescaling and reads all so.
  size_t operand = 0;
  /// Accuracy recovery may change its weights.
  bool adjustable = true;
  Doubt doubt;
  bool can_be_dynamic = false;
  bool joins_scales = false;
  bool is_minor = false;

  Precision precision = Precision::floating;
  Half half = Half::none;
  bool is_dynamic = false;
  std::string reason;

  const std::string& id() const { return node->name; }
  bool is_int8() const { return precision == Precision::int8; }
  bool has_integer_input() const { return (is_int8() && !is_dynamic) || half == Half::input; }
  bool is_layer() const { return role == Role::weighted || (role == Role::floating && !is_minor); }
  bool writes_floats() const { return float_result || is_dynamic; }
  /// The activations that it reads.
  Values inputs() const;
  const Values& outputs() const { return (clamp ? clamp : bias_add ? bias_add : node)->outputs; }

  // Of a weighted kernel:
  const Tensor& weights() const { return *node->constant_input(1); }
  /// The axis of the weights that runs over the output channels.
  int64_t channel_axis() const;
  int64_t channel_count() const { return weights().shape()[channel_axis()]; }
  int64_t input_channel_count() const;
  bool is_depthwise() const;
  /// Null if there is no bias.
  const Value* bias_value() const;
  /// One for each channel.
  std::vector<float> bias() const;
};

/// The kernels that `rules` find, in the model's order. Their precisions are not decided yet.
std::vector<Kernel> find_kernels(const Model& model, const std::vector<KernelRule>& rules, Engine& engine);

}  // namespace planish
