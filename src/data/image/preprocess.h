#pragma once

#include <array>
#include <optional>

#include "base/hash.h"
#include "data/dataset.h"
#include "data/image/image.h"
#include "data/image/taps.h"

namespace planish {

/// All that decides how an image becomes a tensor.
struct Preprocess {
  enum class Fit {
    none,
    shorter_side,  ///< Keeps the proportions; the shorter side becomes `size.height`.
    exact,         ///< Stretches to `size`.
    cover,         ///< Keeps the proportions, and just covers `size`.
  };

  Fit fit = Fit::none;
  Extent size;
  std::optional<Extent> crop;  ///< Around the centre, and padded with black.
  Interpolation interpolation = Interpolation::bilinear;
  std::array<float, 3> scale{1, 1, 1};  ///< A level of 0 to 255 becomes `level * scale + offset`.
  std::array<float, 3> offset{};
  int64_t channels = 3;
  bool channels_last = false;
  DType dtype = DType::float32;

  /// The shape of one image's tensor, with a batch axis of 1.
  Shape shape(Extent extent) const;
  Digest digest() const;
};

/// Combines the options with the model's metadata and input. Throws where that leaves something open.
Preprocess choose_preprocess(const PreprocessOptions& options, const Signature& model);

Tensor to_tensor(Image image, const Preprocess& preprocess);

}  // namespace planish
