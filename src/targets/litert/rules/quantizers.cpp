#include "targets/litert/step.h"

namespace planish::litert {
namespace {

DType code_type(const Node& quantizer) {
  return (quantizer.is("QuantizeLinear") ? quantizer.output() : quantizer.inputs[0])->type.dtype;
}

// An obstacle is left for the node's own turn.
Quantization codes_if_plain(const Node& quantizer) {
  try {
    return codes_of(quantizer);
  } catch (const Obstacle&) {
    return {};
  }
}

// The same codes under another scale and zero point. A tensor has just one of each, so this multiplies and
// then adds in a way that leaves every code as it is.
Id reread(Builder& to, Id id, const Quantization& wanted) {
  const Quantization own = to[id].quantization;
  const float step = wanted.scales[0];
  if (step != own.scales[0]) {
    const Id factor = to.constant(Tensor::scalar(int8_t{127}), {{step / own.scales[0] / 127}, {0}});
    id = to.binary(Op::mul, id, factor, {.codes = {{step}, own.zero_points}});
  }
  const int64_t shift = own.zero_points[0] - wanted.zero_points[0];
  if (shift == 0) return id;
  const int64_t zero = shift > 0 ? -128 : 127;
  return to.binary(Op::add, id,
                   to.constant(Tensor::scalar(static_cast<int8_t>(shift + zero)), {{step}, {zero}}),
                   {.codes = wanted});
}

void require_one_scale(const Step& step, const Quantization& codes) {
  if (codes.scales.size() > 1 && !step.to[step[0]].data)
    throw Obstacle("it has several scales for one activation", "quantize activations with one scale each");
}

void quantize(Step& step) {
  const Quantization codes = codes_of(step.node);
  require_one_scale(step, codes);
  step.define(step.to.quantized(step[0], codes));
}

void dequantize(Step& step) {
  Builder& to = step.to;
  const Quantization codes = codes_of(step.node);
  require_one_scale(step, codes);
  const Id id = step[0];
  const FileTensor given = to[id];
  if (given.quantization == codes) return step.define(id);
  if (given.data) {
    Tensor stored = *given.data;
    if (stored.dtype() == DType::uint8) {
      stored = Tensor::empty(DType::int8, given.shape);
      std::ranges::transform(given.data->bytes(), stored.mutable_bytes().begin(),
                             [](std::byte code) { return code ^ std::byte{0x80}; });
    }
    return step.define(to.constant(stored, codes));
  }
  if (given.quantization) return step.define(reread(to, id, codes));
  // Integers from outside take the scale of their only reader.
  if (given.dtype == DType::int8 && step.node.inputs[0]->is_input && step.node.inputs[0]->uses.size() == 1) {
    to.file().tensors[id].quantization = codes;
    return step.define(id);
  }
  const double zero = static_cast<double>(codes.zero_points[0]) + (given.dtype == DType::uint8 ? 128 : 0);
  step.define(to.binary(Op::mul, to.binary(Op::sub, to.cast(id, DType::float32), to.number(zero)),
                        to.number(codes.scales[0])));
}

}  // namespace

Quantization codes_of(const Node& quantizer) {
  const DType dtype = code_type(quantizer);
  const Tensor* scales = quantizer.constant_input(1);
  const Tensor* zeros = quantizer.constant_input(2);
  if (!scales || (quantizer.input(2) && !zeros))
    throw Obstacle("its scale or zero point is computed as it runs", "start from the float model");
  if ((dtype != DType::int8 && dtype != DType::uint8 && dtype != DType::int32) ||
      quantizer.get<int64_t>("block_size", 0) != 0)
    throw Obstacle(fmt::format("its codes are {}, or have a scale for each block", to_string(dtype)),
                   "start from the float model");
  const Tensor floats = scales->cast(DType::float32);
  Quantization codes{{floats.values<float>().begin(), floats.values<float>().end()},
                     zeros ? zeros->to_int64s() : Integers{}};
  codes.zero_points.resize(codes.scales.size());
  for (int64_t& zero : codes.zero_points) zero -= dtype == DType::uint8 ? 128 : 0;
  if (codes.scales.size() != 1) {
    const auto axis = quantizer.get<int64_t>("axis", 1);
    if (quantizer.inputs[0]->size(axis) != std::ssize(codes.scales))
      throw Obstacle("its scales do not fit its axis", "start from the float model");
    codes.axis = static_cast<int32_t>(from_front(axis, *quantizer.inputs[0]->rank()));
  }
  return codes;
}

Quantization wanted_codes(const Value& value) {
  Quantization wanted;
  if (value.is_output()) return {};
  for (const Use& use : value.uses) {
    const bool quantizes = use.node->is("QuantizeLinear") && use.operand == 0;
    const Quantization own = quantizes                                   ? codes_if_plain(*use.node)
                             : use.operand == 0 && only_moves(*use.node) ? wanted_codes(*use.node->output())
                                                                         : Quantization{};
    if (own.scales.size() != 1 || (wanted && own != wanted)) return {};
    wanted = own;
  }
  return wanted;
}

Rules quantizer_rules() { return {{"QuantizeLinear", quantize}, {"DequantizeLinear", dequantize}}; }

}  // namespace planish::litert
