#include <numeric>

#include "targets/litert/rules/window.h"

namespace planish::litert {
namespace {

void reshape(Step& step) { step.define(step.to.reshape(step[0], step.result_shape())); }

void concatenate(Step& step) {
  Builder& to = step.to;
  std::vector<Id> parts(step.node.inputs.size());
  for (size_t operand = 0; operand < parts.size(); ++operand) parts[operand] = step[operand];
  const auto has_codes = [&](Id id) { return to[id].quantization.scales.size() == 1; };
  Quantization codes = step.finish(std::ranges::all_of(parts, has_codes), false).codes;
  if (!codes && std::ranges::all_of(parts, [&](Id id) {
        return has_codes(id) && to[id].quantization == to[parts[0]].quantization;
      }))
    codes = to[parts[0]].quantization;
  for (Id& part : parts) part = codes ? to.quantized(part, codes) : to.floats(part);
  step.define(to.emit(Op::concatenation, parts, step.result_shape(),
                      {concatenation_options, {narrow(step.axis(0))}}));
}

void split(Step& step) {
  const int64_t axis = step.axis(0);
  int64_t start = 0;
  for (size_t index = 0; index < step.node.outputs.size(); ++index) {
    const int64_t size = step.result_shape(index)[axis];
    step.define(*step.node.outputs[index], step.to.slice_axis(step[0], axis, start, size));
    start += size;
  }
}

void slice(Step& step) {
  const Shape whole = step.to.shape(step[0]);
  const Integers firsts = step.list("starts", 1);
  const Integers axes = step.list("axes", 3, ascending(firsts.size()));
  const Integers strides = step.list("steps", 4, Integers(firsts.size(), 1));
  Integers starts(whole.size());
  Integers steps(whole.size(), 1);
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t axis = from_front(axes[index], std::ssize(whole));
    steps[axis] = step.result_shape()[axis] > 1 ? strides[index] : 1;
    starts[axis] =
        std::clamp<int64_t>(from_front(firsts[index], whole[axis]), 0, std::max<int64_t>(whole[axis] - 1, 0));
  }
  step.define(step.to.slice(step[0], starts, step.result_shape(), steps));
}

// ONNX lets a position count from the end.
Id from_the_front(Builder& to, Id positions, int64_t size) {
  if (const auto known = to[positions].data) {
    Integers numbers = known->to_int64s();
    for (int64_t& number : numbers) number = from_front(number, size);
    return to.reshape(to.indices(numbers), known->shape());
  }
  const Id given = to.cast(positions, DType::int32);
  const Id is_negative = to.cast(to.binary(Op::less, given, to.number(0, DType::int32)), DType::int32);
  return to.binary(Op::add, given,
                   to.binary(Op::mul, is_negative, to.number(static_cast<double>(size), DType::int32)));
}

void gather(Step& step) {
  Builder& to = step.to;
  const int64_t axis = step.axis(0);
  const Id positions = from_the_front(to, step[1], to.shape(step[0])[axis]);
  const auto known = to[positions].data;
  // XNNPACK slices, but does not gather.
  if (known && known->size() == 1)
    return step.define(
        to.reshape(to.slice_axis(step[0], axis, known->to_int64s()[0], 1), step.result_shape()));
  step.define(to.gather(step[0], axis, positions));
}

// A Gather from the flattened tensor, at each element's own place but for one axis.
void gather_elements(Step& step) {
  Builder& to = step.to;
  const int64_t axis = step.axis(0);
  const Shape whole = to.shape(step[0]);
  const Shape shape = step.result_shape();
  Integers places{0};
  for (int64_t along = 0; along < std::ssize(shape); ++along) {
    Integers finer;
    for (const int64_t place : places) {
      for (int64_t index = 0; index < shape[along]; ++index)
        finer.push_back(place * whole[along] + (along == axis ? 0 : index));
    }
    places = std::move(finer);
  }
  const auto stride = static_cast<double>(element_count({whole.begin() + axis + 1, whole.end()}));
  const Id moves =
      to.binary(Op::mul, from_the_front(to, step[1], whole[axis]), to.number(stride, DType::int32));
  step.define(to.gather(to.reshape(step[0], {element_count(whole)}), 0,
                        to.binary(Op::add, moves, to.reshape(to.indices(places), shape))));
}

// A Gather from the flattened tensor followed by the updates, as exporters write `x[..., :2] = y`.
void scatter(Step& step) {
  Builder& to = step.to;
  const Tensor* listed = step.node.constant_input(1);
  if (!listed || step.node.get<std::string>("reduction", "none") != "none")
    throw Obstacle("its positions are computed as it runs, or it combines values",
                   "build the result with Concat");
  const Shape shape = step.result_shape();
  const int64_t depth = listed->shape().back();
  const int64_t count = element_count(shape);
  const int64_t run = element_count({shape.begin() + depth, shape.end()});
  const Integers positions = listed->to_int64s();
  Integers sources = ascending(count);
  for (int64_t update = 0; update * depth < listed->size(); ++update) {
    int64_t place = 0;
    for (int64_t axis = 0; axis < depth; ++axis) {
      const int64_t position = from_front(positions[update * depth + axis], shape[axis]);
      if (position < 0 || position >= shape[axis])
        throw Obstacle("a position lies outside the tensor", "mend the model");
      place = place * shape[axis] + position;
    }
    std::iota(sources.begin() + place * run, sources.begin() + (place + 1) * run, count + update * run);
  }
  const int64_t added = element_count(to.shape(step[2]));
  const Id both =
      to.emit(Op::concatenation, {to.reshape(step.floats(0), {count}), to.reshape(step.floats(2), {added})},
              Shape{count + added}, {concatenation_options});
  step.define(to.reshape(to.gather(both, 0, to.indices(sources)), shape));
}

void triangle(Step& step) {
  Builder& to = step.to;
  const Shape shape = step.result_shape();
  const auto diagonal = static_cast<int64_t>(step.number(1, 0));
  const bool is_upper = step.node.get<int64_t>("upper", 1) != 0;
  std::vector<uint8_t> kept;
  for (int64_t row = 0; row < shape.end()[-2]; ++row) {
    for (int64_t column = 0; column < shape.back(); ++column)
      kept.push_back(is_upper ? column - row >= diagonal : column - row <= diagonal);
  }
  const Id mask = to.constant(Tensor::from({shape.end()[-2], shape.back()}, kept).cast(DType::boolean));
  const Id given = step.floats(0);
  const DType dtype = to[given].dtype;
  step.define(to.emit(Op::select_v2, {mask, given, to.number(0, dtype)}, to.variable(dtype, shape)));
}

Integers padded_positions(const std::string& mode, int64_t size, int64_t before, int64_t after) {
  Integers positions;
  const int64_t period = mode == "wrap" ? size : std::max<int64_t>(2 * size - 2, 1);
  for (int64_t at = -before; at < size + after; ++at) {
    const int64_t phase = (at % period + period) % period;
    positions.push_back(mode == "edge" ? std::clamp<int64_t>(at, 0, size - 1)
                        : phase < size ? phase
                                       : period - phase);
  }
  return positions;
}

void pad(Step& step) {
  Builder& to = step.to;
  const Integers amounts = step.list("pads", 1);
  const Integers axes = step.list("axes", 3, ascending(amounts.size() / 2));
  const auto mode = step.node.get<std::string>("mode", "constant");
  Id id = step[0];
  Integers before(to.rank(id));
  Integers after(to.rank(id));
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t axis = from_front(axes[index], to.rank(id));
    const int64_t first = amounts[index];
    const int64_t last = amounts[index + axes.size()];
    id = to.slice_axis(id, axis, std::max<int64_t>(-first, 0),
                       to.shape(id)[axis] + std::min<int64_t>(first, 0) + std::min<int64_t>(last, 0));
    before[axis] = std::max<int64_t>(first, 0);
    after[axis] = std::max<int64_t>(last, 0);
    if (mode != "constant" && before[axis] + after[axis] > 0)
      id = to.gather(id, axis,
                     to.indices(padded_positions(mode, to.shape(id)[axis], before[axis], after[axis])));
  }
  if (mode != "constant") return step.define(id);
  if (to.rank(id) > 5) throw Obstacle("it pads a tensor of over five axes", "merge some of them first");
  const double value = step.number(2, 0);
  step.define(to.pad(value == 0 ? id : to.floats(id), before, after, value));
}

void expand(Step& step) {
  Builder& to = step.to;
  const Shape shape = step.result_shape();
  if (element_count(shape) == element_count(to.shape(step[0]))) return reshape(step);
  step.define(to.emit(Op::broadcast_to, {step[0], to.indices(shape)}, shape));
}

void constant_of_shape(Step& step) {
  Builder& to = step.to;
  const auto* given = step.node.find<Tensor>("value");
  const Id value = given ? to.constant(given->cast(stored_type(given->dtype()))) : to.number(0);
  step.define(to.emit(Op::broadcast_to, {value, to.indices(step.result_shape())}, step.result_shape()));
}

}  // namespace

Rules shape_rules() {
  return {
      {"Concat", concatenate},
      {"ConstantOfShape", constant_of_shape},
      {"Expand", expand},
      {"Flatten", reshape},
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"Identity", reshape},
      {"Pad", pad},
      {"Reshape", reshape},
      {"ScatterND", scatter},
      {"Slice", slice},
      {"Split", split},
      {"Squeeze", reshape},
      {"Tile",
       [](Step& step) {
         step.define(step.to.emit(Op::tile, {step.floats(0), step.to.indices(step.list("repeats", 1))},
                                  step.result_shape()));
       }},
      {"Transpose", [](Step& step) { step.define(step.to.transpose(step[0], *permutation(&step.node))); }},
      {"Trilu", triangle},
      {"Unsqueeze", reshape},
  };
}

}  // namespace planish::litert
