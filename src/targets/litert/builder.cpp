#include "targets/litert/builder.h"

#include <cmath>
#include <ranges>

namespace planish::litert {
namespace {

// Of `convert(element, scale, zero point)` for each element.
template <typename Convert>
Tensor by_channel(const Tensor& tensor, const Quantization& codes, const Convert& convert) {
  const Tensor floats = tensor.cast(DType::float32);
  Tensor result = Tensor::empty(DType::float32, tensor.shape());
  const size_t channels = codes.scales.size();
  const int64_t run = channels == 1
                          ? tensor.size()
                          : element_count({tensor.shape().begin() + codes.axis + 1, tensor.shape().end()});
  const auto given = floats.values<float>();
  const auto found = result.mutable_values<float>();
  for (int64_t first = 0, channel = 0; first < tensor.size();
       first += run, channel = (channel + 1) % channels) {
    const float scale = codes.scales[channel];
    const auto zero = static_cast<float>(codes.zero_points[channel]);
    for (int64_t index = first; index < first + run; ++index)
      found[index] = convert(given[index], scale, zero);
  }
  return result;
}

// What the converter writes for such operands; a runtime refuses a version that it does not have yet.
int32_t version_of(Op op, const FileTensor& input) {
  if (op == Op::broadcast_to) return input.quantization ? 3 : 2;
  if (op == Op::transpose && input.shape.size() > 4) return 4;
  if (!input.quantization) return 1;
  if (op == Op::conv_2d || op == Op::depthwise_conv_2d) return 3;
  return op == Op::reshape || op == Op::tile || op == Op::leaky_relu || op == Op::quantize ? 1 : 2;
}

bool is_comparison(Op op) {
  return op == Op::less || op == Op::less_equal || op == Op::greater || op == Op::greater_equal ||
         op == Op::equal;
}

}  // namespace

Shape broadcast(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (size_t back = 1; back <= b.size(); ++back) {
    if (int64_t& size = a[a.size() - back]; size == 1) size = b[b.size() - back];
  }
  return a;
}

const Operator* Builder::maker(Id id) const {
  const auto found = makers_.find(id);
  return found == makers_.end() ? nullptr : &file_.operators[found->second];
}

Id Builder::add(const std::string& name, FileTensor tensor) {
  const int count = name_counts_[name]++;
  tensor.name = count == 0 ? name : fmt::format("{}/{}", name, count);
  file_.tensors.push_back(std::move(tensor));
  return static_cast<Id>(file_.tensors.size()) - 1;
}

Id Builder::variable(DType dtype, Shape shape, Quantization codes) {
  return add(name_, {.dtype = dtype, .shape = std::move(shape), .quantization = std::move(codes)});
}

Id Builder::constant(const Tensor& tensor, Quantization codes) {
  return add(
      name_ + "/constant",
      {.dtype = tensor.dtype(), .shape = tensor.shape(), .quantization = std::move(codes), .data = tensor});
}

Id Builder::like(Id model, Shape shape) {
  return variable(file_.tensors[model].dtype, std::move(shape), file_.tensors[model].quantization);
}

Id Builder::result(const Finish& finish, Shape shape, DType dtype) {
  return variable(finish.codes ? DType::int8 : dtype, std::move(shape), finish.codes);
}

Id Builder::emit(Op op, std::vector<Id> inputs, Shape shape, Options options) {
  if (file_.tensors[inputs[0]].quantization.scales.size() > 1) inputs[0] = floats(inputs[0]);
  const Id result = like(inputs[0], std::move(shape));
  return emit(op, std::move(inputs), result, std::move(options));
}

Id Builder::emit(Op op, std::vector<Id> inputs, Id result, Options options) {
  makers_[result] = file_.operators.size();
  const int32_t version = version_of(op, file_.tensors[inputs[0]]);
  file_.operators.push_back({op, std::move(inputs), {result}, std::move(options), version, name_});
  return result;
}

Id Builder::floats(Id id) {
  if (!has_codes(id)) return id;
  if (const auto known = floats_.find(id); known != floats_.end()) return known->second;
  const FileTensor tensor = file_.tensors[id];
  if (!tensor.data) return floats_[id] = emit(Op::dequantize, {id}, variable(DType::float32, tensor.shape));
  return floats_[id] =
             constant(by_channel(*tensor.data, tensor.quantization,
                                 [](float code, float scale, float zero) { return (code - zero) * scale; }));
}

Id Builder::quantized(Id id, const Quantization& codes) {
  if (file_.tensors[id].quantization == codes) return id;
  if (!file_.tensors[id].data) return emit(Op::quantize, {id}, variable(DType::int8, shape(id), codes));
  const Tensor given = *(*this)[floats(id)].data;
  const auto code = [](float value, float scale, float zero) { return std::nearbyint(value / scale) + zero; };
  return constant(by_channel(given, codes, code).cast(DType::int8), codes);
}

Id Builder::cast(Id id, DType dtype) {
  id = floats(id);
  if (file_.tensors[id].dtype == dtype) return id;
  if (const auto data = file_.tensors[id].data) return constant(data->cast(dtype));
  return emit(Op::cast, {id}, variable(dtype, shape(id)));
}

Id Builder::moved_constant(Id id, const Tensor& tensor, int32_t axis) {
  Quantization codes = file_.tensors[id].quantization;
  if (codes.scales.size() > 1) codes.axis = axis;
  return constant(tensor, std::move(codes));
}

Id Builder::reshape(Id id, const Shape& shape) {
  const FileTensor tensor = file_.tensors[id];
  if (tensor.shape == shape) return id;
  if (!tensor.data) {
    const Operator* before = maker(id);
    if (before && before->op == Op::reshape) return reshape(before->inputs[0], shape);
    return emit(Op::reshape, {id, indices(shape)}, shape);
  }
  if (tensor.quantization.scales.size() <= 1) return moved_constant(id, tensor.data->reshaped(shape), 0);
  const int64_t outer =
      element_count({tensor.shape.begin(), tensor.shape.begin() + tensor.quantization.axis});
  for (int32_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (element_count({shape.begin(), shape.begin() + axis}) == outer &&
        shape[axis] == std::ssize(tensor.quantization.scales))
      return moved_constant(id, tensor.data->reshaped(shape), axis);
  }
  return reshape(floats(id), shape);
}

Id Builder::transpose(Id id, const Integers& order) {
  const FileTensor tensor = file_.tensors[id];
  const Shape shape = reordered(tensor.shape, order);
  Integers moved = order;
  std::erase_if(moved, [&](int64_t axis) { return tensor.shape[axis] == 1; });
  if (std::ranges::is_sorted(moved)) return reshape(id, shape);
  if (tensor.data)
    return moved_constant(id, transposed(*tensor.data, order),
                          static_cast<int32_t>(inverse_of(order)[tensor.quantization.axis]));
  constexpr size_t most_axes = 6;
  if (order.size() <= most_axes || moved.size() == order.size())
    return emit(Op::transpose, {id, indices(order)}, shape);
  Shape thin = tensor.shape;
  std::erase(thin, 1);
  for (int64_t& axis : moved) axis -= std::count(tensor.shape.begin(), tensor.shape.begin() + axis, 1);
  return reshape(transpose(reshape(id, thin), moved), shape);
}

Id Builder::slice(Id id, const Integers& starts, const Shape& sizes, const Integers& steps) {
  constexpr int64_t most_axes = 5;
  const Shape whole = shape(id);
  const bool is_plain = std::ranges::all_of(steps, [](int64_t step) { return step == 1; });
  if (is_plain && sizes == whole) return id;
  if (rank(id) > most_axes) {
    for (int64_t axis = 0; axis < std::ssize(whole); ++axis) {
      Shape next = shape(id);
      const int64_t outer = element_count({next.begin(), next.begin() + axis});
      const int64_t inner = element_count({next.begin() + axis + 1, next.end()});
      next[axis] = sizes[axis];
      id = reshape(slice(reshape(id, {outer, whole[axis], inner}), {0, starts[axis], 0},
                         {outer, sizes[axis], inner}, {1, is_plain ? 1 : steps[axis], 1}),
                   next);
    }
    return id;
  }
  if (is_plain) return emit(Op::slice, {id, indices(starts), indices(sizes)}, sizes);
  Integers ends;
  int32_t open_ends = 0;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    ends.push_back(std::min(starts[axis] + sizes[axis] * steps[axis], whole[axis]));
    // An end before the first element would count from the back.
    if (ends.back() < 0) open_ends |= 1 << axis;
  }
  return emit(Op::strided_slice, {id, indices(starts), indices(ends), indices(steps)}, sizes,
              {strided_slice_options, {0, open_ends}});
}

Id Builder::slice_axis(Id id, int64_t axis, int64_t start, int64_t size) {
  Integers starts(rank(id));
  Shape sizes = shape(id);
  starts[axis] = start;
  sizes[axis] = size;
  return slice(id, starts, sizes);
}

Id Builder::gather(Id id, int64_t axis, Id positions) {
  Shape sizes = shape(id);
  const Shape picked = shape(positions);
  sizes.insert(sizes.erase(sizes.begin() + axis), picked.begin(), picked.end());
  return emit(Op::gather, {id, positions}, sizes, {gather_options, {static_cast<int32_t>(axis)}});
}

Id Builder::pad(Id id, const Integers& before, const Integers& after, double value) {
  Shape sizes = shape(id);
  Integers amounts;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    sizes[axis] += before[axis] + after[axis];
    amounts.insert(amounts.end(), {before[axis], after[axis]});
  }
  if (sizes == shape(id)) return id;
  const Id table = reshape(indices(amounts), {rank(id), 2});
  if (value == 0) return emit(Op::pad, {id, table}, sizes);
  // In codes, only a value below all others keeps its meaning.
  if (value != -INFINITY) id = floats(id);
  const FileTensor tensor = file_.tensors[id];
  const double lowest = std::numeric_limits<float>::lowest();
  const Id filling =
      constant(Tensor::scalar(std::max(value, lowest)).cast(tensor.dtype), tensor.quantization);
  return emit(Op::padv2, {id, table, filling}, sizes);
}

Id Builder::binary(Op op, Id a, Id b, const Finish& finish) {
  static const std::map<Op, Table> tables{
      {Op::add, add_options}, {Op::sub, sub_options}, {Op::mul, mul_options}, {Op::div, div_options}};
  if (!finish.codes) {
    a = floats(a);
    b = floats(b);
  }
  const Options options =
      tables.contains(op) ? Options{tables.at(op), {static_cast<int8_t>(finish.activation)}} : Options{};
  const DType dtype = is_comparison(op) ? DType::boolean : file_.tensors[a].dtype;
  return emit(op, {a, b}, result(finish, broadcast(shape(a), shape(b)), dtype), options);
}

Id Builder::reduce(Op op, Id id, const Integers& axes, const Finish& finish) {
  if (!finish.codes) id = floats(id);
  Shape sizes = shape(id);
  for (const int64_t axis : axes) sizes[axis] = 1;
  return emit(op, {id, indices(axes)}, result(finish, sizes, file_.tensors[id].dtype),
              {reducer_options, {int8_t{1}}});
}

File Builder::finish() && {
  std::vector<bool> is_used(file_.tensors.size());
  for (const auto* ports : {&file_.inputs, &file_.outputs}) {
    for (const FilePort& port : *ports) is_used[port.tensor] = true;
  }
  std::vector<Operator> kept;
  for (Operator& op : file_.operators | std::views::reverse) {
    if (std::ranges::none_of(op.outputs, [&](Id id) { return is_used[id]; })) continue;
    for (const auto* ids : {&op.inputs, &op.outputs}) {
      for (const Id id : *ids) is_used[id] = true;
    }
    kept.push_back(std::move(op));
  }
  File file{.inputs = file_.inputs, .outputs = file_.outputs};
  std::vector<Id> positions(is_used.size());
  for (size_t id = 0; id < is_used.size(); ++id) {
    positions[id] = static_cast<Id>(file.tensors.size());
    if (is_used[id]) file.tensors.push_back(std::move(file_.tensors[id]));
  }
  file.operators.assign(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
  for (Operator& op : file.operators) {
    for (auto* ids : {&op.inputs, &op.outputs}) {
      for (Id& id : *ids) id = positions[id];
    }
  }
  for (auto* ports : {&file.inputs, &file.outputs}) {
    for (FilePort& port : *ports) port.tensor = positions[port.tensor];
  }
  return file;
}

}  // namespace planish::litert
