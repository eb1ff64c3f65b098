// f(Transpose(x)) = Transpose(f'(x)), so the Transpose after a spatial operator travels down the graph until
// it meets the one before the next.

#include "graph/shapes.h"
#include "patterns/operands.h"
#include "patterns/patterns.h"
#include "targets/litert/target.h"

namespace planish::litert {
namespace {

const Capture x{"x"};

const Value* transpose(Rewriter& rewriter, const Value* value, const Integers& order) {
  if (order == ascending(order.size())) return value;
  return rewriter
      .node({.op = "Transpose", .attributes = {{"perm", order}}, .name = value->name + "/layout"}, {value}, 1)
      .output();
}

Integers channels_first(int64_t rank) { return rank == 4 ? to_channels_first : Integers{0, 2, 1}; }

Pattern channels_last() {
  const auto is_spatial = [](const Value& value) { return value.rank() == 3 || value.rank() == 4; };
  const Expr node = op_among({"Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize", "DepthToSpace",
                              "SpaceToDepth", "InstanceNormalization"},
                             {x.where(is_spatial), rest()});
  return Pattern("channels-last", node)
      .check([](const Match& match) {
        // A Resize of other axes than the last two has no channels to speak of.
        const Value& result = *match.root().output();
        return Verdict::accept_if(match.root().outputs.size() == 1 &&
                                  (!match.root().is("Resize") || (result.size(0) == match[x].size(0) &&
                                                                  result.size(1) == match[x].size(1))));
      })
      .replace([](const Match& match, Rewriter& rewriter) {
        const Integers order = channels_first(*match[x].rank());
        Values inputs = match.root().inputs;
        inputs[0] = transpose(rewriter, inputs[0], inverse_of(order));
        Operation operation = match.root();
        operation.domain = channels_last_domain;
        return Values{transpose(rewriter, rewriter.node(std::move(operation), inputs, 1).output(), order)};
      });
}

bool is_channels_first(const Value* value) {
  const auto order = value ? permutation(value->producer) : std::nullopt;
  return order && *order == channels_first(std::ssize(*order));
}

// With the axes that broadcasting would add.
std::optional<Shape> widened(const Value& value, size_t rank) {
  auto shape = shape_of(value);
  if (!shape || shape->size() > rank) return std::nullopt;
  shape->insert(shape->begin(), rank - shape->size(), 1);
  return shape;
}

bool is_one_line(const Shape& shape) {
  return std::ranges::count_if(shape, [](int64_t size) { return size != 1; }) <= 1;
}

// An operand as the node would have had it before the Transpose.
const Value* turned_back(Rewriter& rewriter, const Value* operand, const Integers& order) {
  if (permutation(operand->producer) == order) return operand->producer->inputs[0];
  const Shape shape = *widened(*operand, order.size());
  const Integers back = inverse_of(order);
  if (const Tensor* tensor = operand->constant())
    return rewriter.constant(transposed(tensor->reshaped(shape), back));
  if (is_one_line(shape)) return rewriter.op("Reshape", {operand, rewriter.integers(reordered(shape, back))});
  if (operand->rank() != std::ssize(order))
    operand = rewriter.op("Reshape", {operand, rewriter.integers(shape)});
  return transpose(rewriter, operand, back);
}

// The operands that are broadcast against each other; the others are parameters.
size_t data_count(const Node& node) {
  return (is_elementwise(&node) && !node.is("Clip")) || node.is("Concat") ? node.inputs.size() : 1;
}

std::optional<Integers> listed_axes(const Node& node, int64_t rank) {
  std::optional<Integers> axes;
  if (node.op.starts_with("Reduce")) {
    axes = integers(node, "axes", 1);
  } else if (is_any(node, {"Slice", "Pad"})) {
    const Value* listed = node.input(1);
    if (listed && listed->size(0))
      axes = integers(node, "axes", 3, ascending(*listed->size(0) / (node.is("Pad") ? 2 : 1)));
  } else {
    axes = {node.get<int64_t>("axis", is_any(node, {"Softmax", "LogSoftmax"}) ? -1 : 0)};
  }
  if (!axes || axes->empty()) return std::nullopt;
  for (int64_t& axis : *axes) axis = from_front(axis, rank);
  return std::ranges::all_of(*axes, [&](int64_t axis) { return axis >= 0 && axis < rank; }) ? axes
                                                                                            : std::nullopt;
}

bool has_axes(const Node& node) {
  return is_any(node, {"Concat", "Split", "Softmax", "LogSoftmax", "ArgMax", "ArgMin", "Slice", "Pad",
                       "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd"});
}

Verdict check_sinking(const Match& match) {
  const Node& node = match.root();
  const bool is_per_tensor =
      is_any(node, {"QuantizeLinear", "DequantizeLinear"}) && single_number(*node.inputs[1]);
  if (!is_per_tensor && !is_elementwise(&node) && !(has_axes(node) && match.opset() >= 18))
    return Verdict::unrelated();
  const auto data = std::span(node.inputs).first(data_count(node));
  const auto leader = std::ranges::find_if(data, is_channels_first);
  if (leader == data.end()) return Verdict::unrelated();
  const Integers order = *permutation((*leader)->producer);
  for (const Value* operand : data) {
    const auto shape = widened(*operand, order.size());
    // With three axes a Transpose is its own inverse, so one that is added would travel on for ever.
    if (!shape || !(order.size() == 4 || permutation(operand->producer) == order || operand->constant() ||
                    is_one_line(*shape)))
      return Verdict::unrelated();
  }
  return has_axes(node) && !listed_axes(node, std::ssize(order)) ? Verdict::unrelated()
                                                                 : Verdict::accept(order);
}

// What is left of an order of axes once some of its source's are gone.
Integers without_axes(Integers order, const Integers& gone) {
  std::erase_if(order, [&](int64_t axis) { return std::ranges::count(gone, axis) > 0; });
  for (int64_t& axis : order)
    axis -= std::ranges::count_if(gone, [axis](int64_t other) { return other < axis; });
  return order;
}

Values sink(const Match& match, Rewriter& rewriter) {
  const Node& node = match.root();
  Integers order = match.finding<Integers>();
  Values inputs = node.inputs;
  for (const Value*& input : std::span(inputs).first(data_count(node)))
    input = turned_back(rewriter, input, order);
  Operation operation = node;
  if (has_axes(node)) {
    const Integers axes = reordered(order, *listed_axes(node, std::ssize(order)));
    if (const size_t operand = node.op.starts_with("Reduce") ? 1 : is_any(node, {"Slice", "Pad"}) ? 3 : 0) {
      inputs.resize(std::max(inputs.size(), operand + 1));
      inputs[operand] = rewriter.constant(
          Tensor::vector(axes).cast(node.is("Slice") ? inputs[1]->type.dtype : DType::int64));
    } else {
      operation.attributes = with(node.attributes, "axis", axes[0]);
    }
    if (node.get<int64_t>("keepdims", 1) == 0) order = without_axes(order, axes);
  }
  Values results = rewriter.node(std::move(operation), inputs, node.outputs.size()).outputs;
  for (const Value*& result : results) result = transpose(rewriter, result, order);
  return results;
}

// [N, G, C, H, W] with G and C swapped. Quantizers between the three nodes leave the same codes, and go.
Pattern channel_shuffle() {
  const Capture split{"split"};
  const auto through_codes = [](const Expr& inner) {
    return optionally(
        [](const Expr& floats) {
          return op("DequantizeLinear", {op("QuantizeLinear", {floats, rest()}), rest()});
        },
        inner);
  };
  const auto swaps_groups = [](const Value& value) {
    return permutation(value.producer) == Integers{0, 2, 1, 3, 4};
  };
  const Expr picture =
      x.where([](const Value& value) { return value.rank() == 4 && is_channels_first(&value); });
  const Expr swapped =
      op("Transpose", {through_codes(op("Reshape", {picture, any_value()}).as(split))}).where(swaps_groups);
  return Pattern("shuffle-channels-last", op("Reshape", {through_codes(swapped), any_value()}))
      .check([=](const Match& match) {
        const Node* source = match.node(x).inputs[0]->producer;
        const auto keeps_codes = [&](const Node* node) {
          const auto same = [&](size_t operand) {
            return node->constant_input(operand) && source->constant_input(operand) &&
                   *node->constant_input(operand) == *source->constant_input(operand);
          };
          return !is_quantizer(*node) || (source && source->is("DequantizeLinear") && same(1) && same(2));
        };
        return Verdict::accept_if(shape_of(match[split]) && same_shape(match[x], *match.root().output()) &&
                                  same_last_sizes(match[x], match[split], 2) &&
                                  match[split].size(0) == match[x].size(0) &&
                                  std::ranges::all_of(match.nodes(), keeps_codes));
      })
      .replace([=](const Match& match, Rewriter& rewriter) {
        const Value* source = match.node(x).inputs[0];
        const Value* groups =
            rewriter.op("Reshape", {source, rewriter.integers({*source->size(0), -1, *match[split].size(1),
                                                               *match[split].size(2)})});
        const Value* shuffled = rewriter.op("Transpose", {groups}, {{"perm", Integers{0, 1, 3, 2}}});
        return Values{transpose(rewriter,
                                rewriter.op("Reshape", {shuffled, rewriter.integers(*shape_of(*source))}),
                                to_channels_first)};
      });
}

}  // namespace

Patterns layout_patterns() {
  Patterns patterns = simplification_patterns();
  std::erase_if(patterns, [](const Pattern& pattern) {
    return pattern.name() != "merge-transposes" && pattern.name() != "remove-transpose" &&
           pattern.name() != "remove-identity" && pattern.name() != "merge-duplicates";
  });
  patterns.push_back(channels_last());
  patterns.push_back(channel_shuffle());
  patterns.push_back(Pattern("sink-layout", any_node()).check(check_sinking).replace(sink));
  return patterns;
}

}  // namespace planish::litert
