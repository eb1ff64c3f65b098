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
    letterbox,     ///< Keeps the proportions, and just fits into `size`.
    corner,        ///< The same, at the top left and not in the middle.
  };

  Fit fit = Fit::none;
  Extent size;
  int64_t longest_side = 0;    ///< If not 0, a limit for `shorter_side`.
  std::optional<Extent> crop;  ///< Around the centre, and padded.
  int64_t pad = 0;             ///< A grey level.
  bool bgr = false;
  Interpolation interpolation = Interpolation::bilinear;
  std::array<float, 3> scale{1, 1, 1};  ///< A level of 0 to 255 becomes `level * scale + offset`.
  std::array<float, 3> offset{};
  int64_t channels = 3;
  bool channels_last = false;
  DType dtype = DType::float32;

  /// The shape of one image's tensor, with a batch axis of 1.
  Shape shape(Extent extent) const;
  Frame frame(Extent image) const;
  Digest digest() const;
};

/// The input that takes the pixels. Beside it, a model may have only a `pixel_mask`.
const Port& image_input(const Signature& model);

/// For an input that is 1 where the image is and 0 in the padding.
Tensor pixel_mask(const Port& input, const Frame& frame);

/// Combines the options with the model's metadata and input. Throws where that leaves something open.
Preprocess choose_preprocess(const PreprocessOptions& options, const Signature& model);

Tensor to_tensor(Image image, const Preprocess& preprocess);

}  // namespace planish
