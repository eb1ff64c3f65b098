#include "recovery/patches.h"

#include <random>

#include "base/parallel.h"

namespace planish {
namespace {

using Eigen::Index;

// One spatial axis of a convolution.
struct Axis {
  int64_t input;
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t padding;
  int64_t output;
};

std::vector<Axis> spatial_axes(const Node& conv, const Shape& weights, const Shape& input) {
  const size_t rank = input.size() - 2;
  const auto strides = conv.get<Shape>("strides", Shape(rank, 1));
  const auto dilations = conv.get<Shape>("dilations", Shape(rank, 1));
  const auto mode = conv.get<std::string>("auto_pad", "NOTSET");
  const auto pads = mode == "NOTSET" ? conv.get<Shape>("pads", Shape(2 * rank, 0)) : Shape(2 * rank, 0);
  std::vector<Axis> axes;
  for (size_t index = 0; index < rank; ++index) {
    Axis axis{input[index + 2], weights[index + 2], strides[index], dilations[index], pads[index]};
    const int64_t extent = (axis.taps - 1) * axis.dilation + 1;
    axis.output = (axis.input + pads[index] + pads[index + rank] - extent) / axis.stride + 1;
    if (mode.starts_with("SAME")) {
      axis.output = (axis.input + axis.stride - 1) / axis.stride;
      const int64_t total = std::max<int64_t>(0, (axis.output - 1) * axis.stride + extent - axis.input);
      axis.padding = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    }
    axes.push_back(axis);
  }
  return axes;
}

// Where a tap of the window at an output position lies in one channel's plane; -1 in the padding.
int64_t offset_in_plane(const std::vector<Axis>& axes, int64_t position, int64_t tap) {
  int64_t offset = 0;
  int64_t stride = 1;
  for (size_t index = axes.size(); index-- > 0;) {
    const Axis& axis = axes[index];
    const int64_t at = position % axis.output * axis.stride - axis.padding + tap % axis.taps * axis.dilation;
    if (at < 0 || at >= axis.input) return -1;
    offset += at * stride;
    stride *= axis.input;
    position /= axis.output;
    tap /= axis.taps;
  }
  return offset;
}

}  // namespace

Patches::Patches(const Kernel& kernel, const std::vector<Tensor>& inputs, const std::vector<size_t>& samples,
                 size_t most)
    : channels_(kernel.input_channel_count()) {
  const Shape& weights = kernel.weights().shape();
  for (size_t axis = 2; axis < weights.size(); ++axis) taps_ *= weights[axis];
  for (const size_t sample : samples) {
    add_places(*kernel.node, weights, inputs[sample].shape(), sample,
               (most + samples.size() - 1) / samples.size(), sample);
  }
}

void Patches::add_places(const Node& node, const Shape& weights, const Shape& input, size_t sample,
                         size_t most, uint64_t seed) {
  if (element_count(input) == 0) return;
  // A matrix product is a convolution with no spatial axes and a long batch.
  const std::vector<Axis> axes = node.is("Conv") ? spatial_axes(node, weights, input) : std::vector<Axis>{};
  int64_t plane = 1;
  int64_t positions = 1;
  for (const Axis& axis : axes) {
    plane *= axis.input;
    positions *= axis.output;
  }
  const int64_t total = element_count(input) / (channels_ * plane) * positions;
  const int64_t count = std::min(total, static_cast<int64_t>(most));
  std::mt19937_64 random(seed);
  for (int64_t stratum = 0; stratum < count; ++stratum) {
    const int64_t start = stratum * total / count;
    const int64_t drawn = start + static_cast<int64_t>(random() % ((stratum + 1) * total / count - start));
    places_.push_back({sample, plane});
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t offset = offset_in_plane(axes, drawn % positions, tap);
      offsets_.push_back(offset < 0 ? -1 : drawn / positions * channels_ * plane + offset);
    }
  }
}

Matrix Patches::gather(const std::vector<Tensor>& inputs, const Encoding& encoding, Index first,
                       Index count) const {
  Matrix columns(channels_ * taps_, count);
  // A run of places fills whole cache lines of each row, and mostly reads one sample.
  constexpr Index run = 32;
  const auto gather_runs = [&]<typename Element>(float scale, float zero) {
    parallel_for((count + run - 1) / run, [&](size_t index, size_t /*worker*/) {
      const Index start = static_cast<Index>(index) * run;
      const Index width = std::min(run, count - start);
      std::array<const Element*, run> planes{};
      for (Index column = 0; column < width; ++column)
        planes[column] = inputs[places_[first + start + column].sample].template values<Element>().data();
      for (Index channel = 0; channel < channels_; ++channel) {
        for (Index tap = 0; tap < taps_; ++tap) {
          float* row = &columns(channel * taps_ + tap, start);
          for (Index column = 0; column < width; ++column) {
            const Index place = first + start + column;
            const int64_t offset = offsets_[place * taps_ + tap];
            row[column] =
                offset < 0 ? 0
                           : scale * (static_cast<float>(
                                          planes[column][channel * places_[place].channel_stride + offset]) -
                                      zero);
          }
        }
      }
    });
  };
  const auto zero = static_cast<float>(encoding.zero_point);
  switch (inputs[0].dtype()) {
    case DType::uint8:
      gather_runs.operator()<uint8_t>(encoding.scale, zero);
      break;
    case DType::int8:
      gather_runs.operator()<int8_t>(encoding.scale, zero - 128);
      break;
    default:
      gather_runs.operator()<float>(1, 0);
  }
  return columns;
}

}  // namespace planish
