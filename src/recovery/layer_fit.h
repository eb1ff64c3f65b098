#pragma once

#include "quant/parameters.h"

// Fits one layer's quantization to the output that the float layer gives on the float model's input.

namespace planish {

/// Positions in a list of samples: those to fit on, and those that decide whether a fit is kept.
struct Split {
  std::vector<size_t> fit;
  std::vector<size_t> check;
};

/// The encoding of a layer's input, among a few around `start`, that disturbs the layer's output least.
Encoding fit_clipping(const Kernel& kernel, const std::vector<Tensor>& floats, const Split& split,
                      const Encoding& start);

struct LayerInputs {
  /// For each sample, from the float model and from the quantized one.
  const std::vector<Tensor>& floats;
  const std::vector<Tensor>& codes;
  Encoding encoding;
  const Split& split;
};

struct FitOptions {
  /// Rounds each weight so as to cancel the errors of those before it (GPTQ), towards weights that are
  /// themselves adjusted to cancel the errors in the layer's input.
  bool rounding = true;
  /// Moves the bias by the whole mean error of the output, and the scales by its loss of gain. Without it,
  /// rounding moves the bias for its own error alone.
  bool bias = true;
  WeightOptions weights;
  Arithmetic arithmetic;
};

struct LayerFit {
  QuantizedWeights weights;
  /// Of the layer's output, before its own rounding and with all the errors of the layers before it.
  double snr_db = 0;
};

/// Returns `start` unless a fit does better on the samples to check on.
LayerFit fit_weights(const Kernel& kernel, const QuantizedWeights& start, const LayerInputs& inputs,
                     const FitOptions& options);

}  // namespace planish
