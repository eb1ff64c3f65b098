#pragma once

#include "quant/placement.h"

// Dividing each channel of a tensor by a scale of its own changes nothing, if whatever makes the tensor
// divides and whatever reads it multiplies again. Many operators pass such scales through, which ties tensors
// into classes.

namespace planish {

/// How a tensor comes to be divided by its scales.
enum class Source {
  linked,    ///< Its kernel's inputs are.
  weights,   ///< The weights that make it are.
  norm,      ///< The scale and bias of the LayerNorm that makes it are.
  inserted,  ///< A float Mul makes a copy for its integer readers.
  blocked,
};

/// How a use of a divided tensor is put right.
enum class Reader {
  linked,     ///< Its result is divided too.
  weights,    ///< Its weights are multiplied.
  gate,       ///< An integer Mul goes before the gate, as in x * sigmoid(scale * x).
  restored,   ///< A float Mul goes before it.
  unchanged,  ///< It keeps reading the original of an inserted copy.
  blocked,
};

struct Member {
  const Value* tensor;
  Source source;
  /// One for each of the tensor's uses.
  std::vector<Reader> readers;
  /// For each channel, which of the class's scales it has.
  std::vector<size_t> scales;
};

struct ScaleClass {
  std::vector<Member> members;
  size_t scale_count = 0;
  /// Otherwise the channels lie along axis 1.
  bool channels_last = false;

  bool has(Source source) const;
  bool has(Reader reader) const;
};

/// The classes of quantized tensors in which nothing is blocked.
std::vector<ScaleClass> find_scale_classes(const Placement& placement);

}  // namespace planish
