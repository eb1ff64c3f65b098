#include "base/error.h"
#include "base/tensor.h"

namespace planish {
namespace {

struct Axis {
  int64_t size;
  int64_t from;
  int64_t to;
};

// The last two axes are those along which the source and the result are contiguous.
template <typename Element>
void copy(const Element* source, Element* result, std::span<const Axis> axes) {
  constexpr int64_t tile = 64;
  if (axes.size() > 2) {
    for (int64_t index = 0; index < axes[0].size; ++index)
      copy(source + index * axes[0].from, result + index * axes[0].to, axes.subspan(1));
    return;
  }
  const Axis rows = axes[0];
  const Axis columns = axes[1];
  for (int64_t first = 0; first < columns.size; first += tile) {
    const int64_t end = std::min(first + tile, columns.size);
    for (int64_t row = 0; row < rows.size; ++row) {
      for (int64_t column = first; column < end; ++column)
        result[row * rows.to + column] = source[row * rows.from + column * columns.from];
    }
  }
}

}  // namespace

Tensor transposed(const Tensor& tensor, const std::vector<int64_t>& order) {
  const Shape shape = reordered(tensor.shape(), order);
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * tensor.shape()[axis];
  std::vector<Axis> axes;
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0; step *= shape[axis]) {
    if (shape[axis] != 1) axes.insert(axes.begin(), {shape[axis], strides[order[axis]], step});
  }
  if (tensor.size() == 0 || std::ranges::is_sorted(axes, std::greater(), &Axis::from))
    return tensor.reshaped(shape);
  std::ranges::sort(axes.begin(), axes.end() - 1, std::greater(), &Axis::from);
  Tensor result = Tensor::empty(tensor.dtype(), shape);
  const auto copy_as = [&]<typename Element>(Element) {
    copy(reinterpret_cast<const Element*>(tensor.bytes().data()),
         reinterpret_cast<Element*>(result.mutable_bytes().data()), axes);
    return result;
  };
  switch (bit_width(tensor.dtype())) {
    case 8:
      return copy_as(uint8_t{});
    case 16:
      return copy_as(uint16_t{});
    case 32:
      return copy_as(uint32_t{});
    case 64:
      return copy_as(uint64_t{});
    default:
      fail("{} elements cannot be transposed", to_string(tensor.dtype()));
  }
}

}  // namespace planish
