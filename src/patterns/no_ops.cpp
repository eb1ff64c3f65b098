// Nodes that hand their input on as it is.

#include <limits>

#include "patterns/families.h"

namespace planish {
namespace {

const Capture x{"x"};
const Capture other{"other"};
const Capture condition{"condition"};

bool all_are(const std::optional<Integers>& numbers, int64_t wanted) {
  return numbers && std::ranges::count(*numbers, wanted) == std::ssize(*numbers);
}

Pattern removal(std::string name, const Expr& expr, bool (*does_nothing)(const Node&)) {
  return Pattern(std::move(name), expr)
      .check([=](const Match& match) { return Verdict::accept_if(does_nothing(match.root())); })
      .replace(by(x));
}

bool keeps_shape(const Node& node) { return same_shape(*node.inputs[0], *node.output()); }

bool keeps_type(const Node& node) {
  return node.output()->type.dtype != DType::undefined &&
         node.output()->type.dtype == node.inputs[0]->type.dtype;
}

bool takes_everything(const Node& slice) {
  if (!all_are(integers(slice, "steps", 4), 1)) return false;
  // Exporters write the largest number of either width for an open end.
  const auto is_open = [](int64_t end) { return end >= std::numeric_limits<int32_t>::max(); };
  const auto ends = integers(slice, "ends", 2);
  return keeps_shape(slice) ||
         (all_are(integers(slice, "starts", 1), 0) && ends && std::ranges::all_of(*ends, is_open));
}

bool pads_nothing(const Node& pad) { return all_are(integers(pad, "pads", 1, std::nullopt), 0); }

bool has_one_output(const Node& node) { return node.outputs.size() == 1; }

bool keeps_order(const Node& transpose) {
  const auto order = permutation(&transpose);
  return order && std::ranges::is_sorted(*order);
}

bool pools_single_elements(const Node& pool) {
  return has_one_output(pool) && all_are(pool.get<Integers>("kernel_shape", {0}), 1) &&
         all_are(pool.get<Integers>("strides", {}), 1) && all_are(pool.get<Integers>("pads", {}), 0);
}

Pattern dropout() {
  return Pattern("remove-dropout", op("Dropout", {x, rest()}))
      .check([](const Match& match) {
        if (is_random(match.root()))
          return Verdict::refuse(Why::training_mode, "it may drop elements at random");
        return Verdict::accept();
      })
      .replace(by(x));
}

Pattern neutral_operand() {
  const Expr expr = one_of({op_among({"Mul", "Div", "Pow", "And"}, {x, filled_with(1).as(other)}),
                            op_among({"Add", "Sub", "Or"}, {x, filled_with(0).as(other)})});
  return Pattern("remove-neutral-operand", expr)
      .check([](const Match& match) { return Verdict::accept_if(broadcasts_into(match[other], match[x])); })
      .replace(by(x));
}

Pattern decided_where() {
  const Expr expr = one_of({op("Where", {filled_with(1).as(condition), x, other}),
                            op("Where", {filled_with(0).as(condition), other, x})});
  return Pattern("remove-decided-where", expr)
      .check([](const Match& match) {
        return Verdict::accept_if(broadcasts_into(match[condition], match[x]) &&
                                  broadcasts_into(match[other], match[x]));
      })
      .replace(by(x));
}

Pattern empty_parts() {
  const auto filled_parts = [](const Node& concat) {
    Values parts = concat.inputs;
    std::erase_if(parts, [&](const Value* part) { return part->size(concat.get<int64_t>("axis", 1)) == 0; });
    return parts;
  };
  return Pattern("remove-empty-parts", op("Concat", {rest()}))
      .check([=](const Match& match) {
        const size_t filled = filled_parts(match.root()).size();
        return Verdict::accept_if(filled > 0 && filled < match.root().inputs.size());
      })
      .replace([=](const Match& match, Rewriter& rewriter) {
        return Values{rewriter.redo(match.root(), filled_parts(match.root()))};
      });
}

// The second input of a CastLike only lends its type, and would keep a constant from being folded.
Pattern cast_like() {
  const Expr typed = other.where([](const Value& value) { return value.type.dtype != DType::undefined; });
  return Pattern("cast-like-to-cast", op("CastLike", {x, typed}))
      .replace([](const Match& match, Rewriter& rewriter) {
        const auto to = static_cast<int64_t>(match[other].type.dtype);
        return Values{rewriter.op("Cast", {&match[x]}, with(match.root().attributes, "to", to))};
      });
}

bool loses_nothing(const Value& cast) {
  const DType from = cast.producer->inputs[0]->type.dtype;
  const DType to = cast.type.dtype;
  return (from == DType::boolean && is_numeric(to)) || (from == DType::int32 && to == DType::int64) ||
         (is_float(from) && is_float(to) && bit_width(from) < bit_width(to));
}

Pattern cast_chain() {
  const auto is_number = [](const Value& value) { return is_numeric(value.type.dtype); };
  return Pattern("merge-casts", op("Cast", {op("Cast", {x}).where(loses_nothing)}).where(is_number))
      .sharing_inner_nodes()
      .replace([](const Match& match, Rewriter& rewriter) {
        return Values{rewriter.redo(match.root(), {&match[x]})};
      });
}

}  // namespace

Patterns no_op_patterns() {
  return {
      // A Sum of one input stays: in a quantized model it keeps a runtime from fusing across it.
      Pattern("remove-identity", op_among({"Identity", "Concat", "Mean", "Min", "Max"}, {x})).replace(by(x)),
      Pattern("remove-double-negation", one_of({op("Neg", {op("Neg", {x})}), op("Not", {op("Not", {x})})}))
          .sharing_inner_nodes()
          .replace(by(x)),
      removal("remove-cast", op("Cast", {x}), keeps_type),
      removal("remove-reshape", op_among({"Reshape", "Flatten", "Squeeze", "Expand", "Tile"}, {x, rest()}),
              keeps_shape),
      removal("remove-slice", op("Slice", {x, rest()}), takes_everything),
      removal("remove-pad", op("Pad", {x, rest()}), pads_nothing),
      removal("remove-split", op("Split", {x, rest()}), has_one_output),
      removal("remove-transpose", op("Transpose", {x}), keeps_order),
      removal("remove-pool", op_among({"MaxPool", "AveragePool"}, {x}), pools_single_elements),
      dropout(),
      neutral_operand(),
      decided_where(),
      empty_parts(),
      cast_like(),
      cast_chain(),
  };
}

}  // namespace planish
