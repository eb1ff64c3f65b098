#pragma once

#include "metrics/metric.h"

namespace planish {

/// Where a detector's outputs hold what.
struct DetectorLayout {
  /// Some neighbouring values in each row of an output. A row belongs to one box.
  struct Columns {
    size_t output = 0;
    int64_t first = 0;
  };
  enum class Order { xyxy, yxyx, cxcywh, xywh };
  enum class Activation { none, sigmoid, softmax };

  Columns boxes;
  Order order = Order::xyxy;
  bool normalized = false;  ///< In fractions of the input's sides.

  /// One score with `labels`; without, one for each of `classes`.
  Columns scores;
  int64_t classes = 0;
  Activation activation = Activation::none;  ///< Softmax has one more column, for no object.
  std::optional<Columns> labels;
  std::optional<Columns> objectness;
  std::optional<Columns> batch_index;
  std::optional<size_t> count;  ///< The output that says how many rows are filled.

  bool batched = true;
  bool boxes_transposed = false;  ///< [N, values, rows]
  bool scores_transposed = false;
  bool needs_nms = false;
};

/// Reads `--layout`, and fills in from a sample what that leaves open. Throws where that cannot be told.
/// With `labelled`, it matters which axis comes first in a box, and whether it is in pixels.
DetectorLayout find_layout(const std::string& text, const Signature& model, const Outputs& sample,
                           int64_t listed_classes, bool labelled);

/// Whether the layout reads every output.
bool covers(const DetectorLayout& layout, size_t outputs);

/// One image's part of an output, as rows.
class Rows {
 public:
  /// `output` is [N, rows, values], [N, values, rows] or [N, rows]; without `batched` it has no N.
  Rows(const Tensor& output, bool batched, bool transposed, int64_t image = 0);

  int64_t count() const { return count_; }
  int64_t width() const { return width_; }
  float at(int64_t row, int64_t column) const {
    return values_[transposed_ ? column * count_ + row : row * width_ + column];
  }

 private:
  Tensor tensor_;
  std::span<const float> values_;
  bool transposed_;
  int64_t count_ = 0;
  int64_t width_ = 1;
};

}  // namespace planish
