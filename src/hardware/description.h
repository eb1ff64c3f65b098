#pragma once

#include <string>

#include "base/dtype.h"
#include "base/json.h"
#include "runtime/processor.h"

namespace planish {

/// The integer arithmetic of a target's kernels, and the Q/DQ forms that reach them.
struct Arithmetic {
  /// uint8 or int8, which only decides the kernels that run; or float8e4m3fn, for the weights too.
  DType activation_type = DType::uint8;
  /// Weights lie within plus and minus this.
  int weight_limit = 127;
  /// The same for convolutions with one input and one output channel a group, which have kernels of their
  /// own.
  int depthwise_weight_limit = 127;
  /// Scales are symmetric, only the inputs of kernels have a Q/DQ pair, weights are stored as floats before
  /// one, and biases are floats. The compiler finds its kernels from that.
  bool quantizes_inputs_only = false;
  /// The runtime quantizes a float Conv or Gemm by itself if it finds it between a DQ and a Q.
  bool quantizes_layers_between_qdq = false;
  /// A depthwise 1 x 1 Conv is quicker than a Mul by one number for each channel.
  bool scales_channels_by_conv = false;
  /// Weights have a zero point of 0.
  bool needs_symmetric_weights = false;
  /// The results of Sigmoid and Tanh have steps of 1/256 and 1/128.
  bool fixes_output_scales = false;
};

/// What a target's compiler accepts and how it computes, on one family of processors.
struct Description {
  std::string target;
  Processor processor = Processor::any;
  /// Older models are converted to this opset.
  int64_t opset = 0;
  Arithmetic arithmetic;
  /// Of its compiler; empty if that makes no difference.
  std::string version;
};

Json to_json(const Description& description);

/// Something in a model that a target cannot run, or would run wrongly or slowly.
struct Finding {
  enum class Severity { error, warning };

  Severity severity = Severity::error;
  /// Empty if the finding concerns the whole model.
  std::string node;
  std::string op;
  std::string problem;
  std::string remedy;
};

Json to_json(const Finding& finding);

/// The text of the error for the first such finding.
std::string to_message(const Finding& finding, std::string_view target, std::string_view model);

}  // namespace planish
