#pragma once

#include "targets/litert/step.h"

namespace planish::litert {

/// How a convolution or a pool moves over rows and columns. A line is a picture of one row.
struct Window {
  struct Axis {
    int64_t input = 1;
    int64_t output = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    /// The node's own padding.
    int64_t before = 0;
    int64_t after = 0;

    int64_t extent() const { return (taps - 1) * dilation + 1; }
    /// The padding that the last window reaches into.
    int64_t reached_after() const {
      return std::max<int64_t>(0, (output - 1) * stride + extent() - input - before);
    }
  };
  Axis rows;
  Axis columns;

  /// Of the step's node, whose kernel has these sizes. Throws an Obstacle unless it has its channels last.
  Window(const Step& step, const Shape& kernel);

  /// Whether the file's SAME pads just as the node does.
  bool is_same() const;
  /// For an operator that is VALID.
  Id padded(Builder& to, Id input, double value = 0) const;
};

inline constexpr int8_t same_padding = 0;
inline constexpr int8_t valid_padding = 1;

inline int32_t narrow(int64_t number) { return static_cast<int32_t>(number); }

/// Throws an Obstacle unless the layout patterns have given the node its channels last.
void require_channels_last(const Node& node);

/// [N, L, C] as [N, 1, L, C].
Shape with_rows(Shape shape);
inline Id with_rows(Builder& to, Id id) { return to.reshape(id, with_rows(to.shape(id))); }

}  // namespace planish::litert
