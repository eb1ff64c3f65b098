#include "targets/litert/rules/window.h"

#include "graph/shapes.h"

namespace planish::litert {

void require_channels_last(const Node& node) {
  if (node.domain == channels_last_domain) return;
  if (node.outputs.size() > 1) throw Obstacle("its indices are used", "export the model without them");
  throw Obstacle("it works on other axes than one or two spatial ones", "use another target");
}

Shape with_rows(Shape shape) {
  if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
  return shape;
}

Window::Window(const Step& step, const Shape& kernel) {
  const Node& node = step.node;
  require_channels_last(node);
  const size_t count = *node.inputs[0]->rank() - 2;
  const auto strides = node.get<Shape>("strides", Shape(count, 1));
  const auto dilations = node.get<Shape>("dilations", Shape(count, 1));
  const auto mode = node.get<std::string>("auto_pad", "NOTSET");
  const auto pads = mode == "NOTSET" ? node.get<Shape>("pads", Shape(2 * count)) : Shape(2 * count);
  for (size_t index = 0; index < count; ++index) {
    Axis& axis = index + 1 == count ? columns : rows;
    axis = {*node.inputs[0]->size(index + 1),
            step.result_shape()[index + 1],
            kernel.at(index),
            strides.at(index),
            dilations.at(index),
            pads.at(index),
            pads.at(index + count)};
    const bool is_transposed = node.op == "ConvTranspose";
    if (!mode.starts_with("SAME") && !(is_transposed && node.find<Shape>("output_shape"))) continue;
    const int64_t spare = is_transposed ? node.get<Shape>("output_padding", Shape(count)).at(index) : 0;
    const int64_t total = std::max<int64_t>(
        0, is_transposed ? (axis.input - 1) * axis.stride + axis.extent() + spare - axis.output
                         : axis.reached_after());
    axis.before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    axis.after = total - axis.before;
  }
}

bool Window::is_same() const {
  return std::ranges::all_of(std::array{rows, columns}, [](const Axis& axis) {
    return axis.output == (axis.input + axis.stride - 1) / axis.stride &&
           axis.before == (axis.before + axis.reached_after()) / 2;
  });
}

Id Window::padded(Builder& to, Id input, double value) const {
  return to.pad(input, {0, rows.before, columns.before, 0},
                {0, rows.reached_after(), columns.reached_after(), 0}, value);
}

}  // namespace planish::litert
