// Few runtimes have sequences, and exporters mostly use them only to pick parts at fixed positions.

#include <numeric>

#include "patterns/families.h"

namespace planish {
namespace {

const Capture x{"x"};
const Capture sequence{"sequence"};
const Capture position{"position"};

Expr element_of(const Expr& source) {
  return op("SequenceAt", {source.as(sequence), any_number().as(position)});
}

struct Span {
  int64_t start;
  int64_t end;
};

Verdict check_part(const Match& match) {
  const Node& split = match.node(sequence);
  const auto sizes = integers(split, "", 1, Integers{1});
  if (!sizes) return Verdict::refuse(Why::not_constant, "'{}' is not a constant", split.inputs[1]->name);
  int64_t index = match.constant(position).to_int64s()[0];
  if (split.input(1) && split.inputs[1]->rank() == 1) {
    index = from_front(index, std::ssize(*sizes));
    if (index < 0 || index >= std::ssize(*sizes)) return Verdict::unrelated();
    const int64_t start = std::reduce(sizes->begin(), sizes->begin() + index);
    return Verdict::accept(Span{start, start + (*sizes)[index]});
  }
  if (sizes->size() != 1 || sizes->front() <= 0) return Verdict::unrelated();
  const int64_t size = sizes->front();
  if (index < 0) {
    const auto length = match[x].size(split.get<int64_t>("axis", 0));
    if (!length)
      return Verdict::refuse(Why::unknown_shape, "the number of parts of '{}' is not known", match[x].name);
    index += (*length + size - 1) / size;
  }
  return index < 0 ? Verdict::unrelated() : Verdict::accept(Span{index * size, (index + 1) * size});
}

Values take_part(const Match& match, Rewriter& rewriter) {
  const Node& split = match.node(sequence);
  const auto axis = split.get<int64_t>("axis", 0);
  const auto [start, end] = match.finding<Span>();
  if (!split.input(1) && split.get<int64_t>("keepdims", 1) == 0)
    return {rewriter.op("Gather", {&match[x], rewriter.constant(Tensor::scalar(start))}, {{"axis", axis}})};
  return {rewriter.op(
      "Slice", {&match[x], rewriter.integers({start}), rewriter.integers({end}), rewriter.integers({axis})})};
}

Verdict check_member(const Match& match) {
  const Values& members = match.node(sequence).inputs;
  const int64_t index = from_front(match.constant(position).to_int64s()[0], std::ssize(members));
  return index >= 0 && index < std::ssize(members) ? Verdict::accept(members[index]) : Verdict::unrelated();
}

}  // namespace

Patterns sequence_patterns() {
  return {Pattern("split-sequence-to-slice", element_of(op("SplitToSequence", {x, rest()})))
              .sharing_inner_nodes()
              .check(check_part)
              .replace(take_part),
          Pattern("skip-sequence", element_of(op("SequenceConstruct", {rest()})))
              .sharing_inner_nodes()
              .check(check_member)
              .replace([](const Match& match, Rewriter&) { return Values{match.finding<const Value*>()}; })};
}

}  // namespace planish
