#include "runtime/litert/kernels.h"

#include "runtime/text.h"

namespace planish::litert {
namespace {

enum class Kind { product, conversion, transpose, copy, pad, pool, reduction, softmax, resize, other };

Kind kind_of(Op op) {
  switch (op) {
    case Op::conv_2d:
    case Op::depthwise_conv_2d:
    case Op::transpose_conv:
    case Op::fully_connected:
    case Op::batch_matmul:
      return Kind::product;
    case Op::quantize:
    case Op::dequantize:
      return Kind::conversion;
    case Op::transpose:
    case Op::depth_to_space:
    case Op::space_to_depth:
      return Kind::transpose;
    case Op::reshape:
    case Op::concatenation:
    case Op::split:
    case Op::slice:
    case Op::strided_slice:
      return Kind::copy;
    case Op::pad:
      return Kind::pad;
    case Op::max_pool_2d:
    case Op::average_pool_2d:
      return Kind::pool;
    case Op::mean:
    case Op::sum:
    case Op::reduce_max:
    case Op::reduce_min:
      return Kind::reduction;
    case Op::softmax:
      return Kind::softmax;
    case Op::resize_bilinear:
      return Kind::resize;
    default:
      return Kind::other;
  }
}

Kind kind_of(std::string_view kernel) {
  using enum Kind;
  static const std::vector<std::pair<std::string_view, Kind>> words{{"onvolution", product},
                                                                    {"Fully Connected", product},
                                                                    {"Matrix Multiply", product},
                                                                    {"Convert", conversion},
                                                                    {"Transpose", transpose},
                                                                    {"To Space", transpose},
                                                                    {"To Depth", transpose},
                                                                    {"Copy", copy},
                                                                    {"Slice", copy},
                                                                    {"Pad", pad},
                                                                    {"Pooling", pool},
                                                                    {"Mean", reduction},
                                                                    {"Sum", reduction},
                                                                    {"Reduce", reduction},
                                                                    {"Softmax", softmax},
                                                                    {"Resize", resize}};
  const auto found =
      std::ranges::find_if(words, [&](const auto& word) { return mentions(kernel, word.first); });
  return found == words.end() ? other : found->second;
}

// LiteRT gathers all that is ready into one partition, for the delegate and for itself in turn.
std::vector<const Operator*> delegated_in_order(const File& file, const std::vector<KernelRun>& kernels) {
  std::vector<bool> is_left(file.operators.size());
  for (const KernelRun& kernel : kernels) {
    if (kernel.node && *kernel.node < is_left.size()) is_left[*kernel.node] = true;
  }
  std::vector<size_t> ready_in(file.tensors.size());
  std::multimap<size_t, const Operator*> turns;
  for (size_t index = 0; index < file.operators.size(); ++index) {
    const Operator& op = file.operators[index];
    size_t turn = 0;
    for (const int32_t input : op.inputs) turn = std::max(turn, ready_in[input]);
    if ((turn % 2 == 0) != (is_left[index] == is_left[0])) ++turn;
    for (const int32_t output : op.outputs) ready_in[output] = turn;
    if (!is_left[index]) turns.emplace(turn, &op);
  }
  std::vector<const Operator*> order;
  for (const auto& [turn, op] : turns) order.push_back(op);
  return order;
}

bool holds_codes(const File& file, const Operator& op, size_t operand) {
  return operand < op.inputs.size() && bit_width(file.tensors[op.inputs[operand]].dtype) <= 8 &&
         file.tensors[op.inputs[operand]].quantization;
}

bool is_partition(const File& file, const KernelRun& kernel) {
  return file.operators.empty() ? mentions(kernel.type, "Delegate") : kernel.node >= file.operators.size();
}

}  // namespace

std::vector<Layer> attribute(const File& file, const std::vector<KernelRun>& kernels) {
  const std::vector<const Operator*> delegated = delegated_in_order(file, kernels);
  auto next = delegated.begin();
  const auto next_of = [&](Kind kind) -> const Operator* {
    const auto found = std::find_if(next, delegated.end(), [&](const Operator* op) {
      return kind_of(op->op) == kind || kind_of(op->op) == Kind::product;
    });
    if (found == delegated.end()) return nullptr;
    if (kind_of((*found)->op) == kind) next = found + 1;
    // A layer that quantizes its own input does so in a kernel of its own.
    return kind_of((*found)->op) == kind || kind == Kind::conversion ? *found : nullptr;
  };
  std::vector<Layer> layers;
  for (const KernelRun& kernel : kernels) {
    // XNNPACK makes one table of a chain of operators on codes, and has no name for that.
    const std::string type = kernel.type == "Invalid Unary Op" ? "Lookup Table" : kernel.type;
    Layer& layer = layers.emplace_back(kernel.name.empty() ? type : kernel.name, type);
    layer.mean_ms = kernel.ms;
    if (kernel.node && kernel.node >= file.operators.size()) {
      layer.is_opaque = true;
      layer.on_cpu = !is_partition(file, kernel) || mentions(kernel.type, "XNN");
      continue;
    }
    const Operator* op = kernel.node ? &file.operators[*kernel.node] : next_of(kind_of(kernel.type));
    const Kind kind = kernel.node ? kind_of(op->op) : kind_of(kernel.type);
    layer.converts = kind == Kind::conversion;
    if (op) layer.name = op->name;
    if (kernel.node || (op && kind != Kind::product)) {
      layer.integer = holds_codes(file, *op, 0) || (kind == Kind::product && holds_codes(file, *op, 1));
    } else {
      layer.integer = mentions(kernel.type, "8");
    }
    layer.integer &= !layer.converts;
  }
  return layers;
}

Delegation delegation_of(const std::vector<KernelRun>& kernels) {
  Delegation found{"XNNPACK", "full"};
  bool was_delegated = false;
  for (const KernelRun& kernel : kernels) {
    const bool is_whole = mentions(kernel.type, "Delegate");
    const bool is_delegated = !kernel.node || is_whole;
    if (is_whole && !mentions(kernel.type, "XNN")) found.delegate = kernel.type;
    if (!is_delegated) found.share = "partial";
    found.partitions += is_whole || (is_delegated && !was_delegated) ? 1 : 0;
    was_delegated = is_delegated;
  }
  if (found.partitions == 0) found.share = kernels.empty() ? "" : "none";
  return found;
}

}  // namespace planish::litert
