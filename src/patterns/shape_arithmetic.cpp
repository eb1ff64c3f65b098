// Exporters compute shapes at run time. Most of that follows from what is known of the shapes already.

#include "graph/shapes.h"
#include "patterns/families.h"

namespace planish {
namespace {

const Capture x{"x"};
const Capture target{"target"};

bool has_elements(const Value& value) { return value.elements.has_value(); }

Expr computed() {
  return any_value().where([](const Value& value) { return !value.constant(); });
}

Pattern known_result() {
  const auto is_known = [](const Value& value) { return value.elements && to_constants(*value.elements); };
  return Pattern("fold-shape", any_node().where(is_known))
      .replace([](const Match& match, Rewriter& rewriter) {
        const Value& result = *match.root().output();
        const Tensor elements = Tensor::from(*shape_of(result), *to_constants(*result.elements));
        return Values{rewriter.constant(elements.cast(result.type.dtype))};
      });
}

Pattern unchanged_elements() {
  return Pattern("skip-shape-step", any_node().where(has_elements))
      .check([](const Match& match) {
        const Value& result = *match.root().output();
        if (std::ranges::count(*result.elements, std::optional<Term>()) > 0) return Verdict::unrelated();
        for (const Value* input : match.root().inputs) {
          if (input && input->type == result.type && input->elements == result.elements)
            return Verdict::accept(input);
        }
        return Verdict::unrelated();
      })
      .replace([](const Match& match, Rewriter&) { return Values{match.finding<const Value*>()}; });
}

struct InputAxis {
  const Value* input;
  int64_t axis;
};

std::optional<InputAxis> find_input_axis(const Model& model, const Dim& dim) {
  for (const Value* input : model.graph().inputs) {
    for (int64_t axis = 0; axis < input->rank().value_or(0); ++axis) {
      if ((*input->type.dims)[axis].same_as(dim)) return InputAxis{input, axis};
    }
  }
  return std::nullopt;
}

// Each layer asks its own input for the batch size. Once they all ask the model's, they are duplicates.
// A Where, with which exporters look for -1 in a target, is rebuilt from its sizes in the same way.
Pattern size_of_input() {
  const auto holds_sizes = [](const Value& value) {
    return value.type.dtype == DType::int64 && value.elements &&
           (value.elements->size() == 1 || value.producer->is("Where"));
  };
  return Pattern("size-from-input", any_node().where(holds_sizes))
      .check([](const Match& match) {
        const Node& root = match.root();
        const Node* shape = root.is("Gather") ? root.inputs[0]->producer : &root;
        if (root.is("Identity") || (shape && shape->is("Shape") && shape->inputs[0]->is_input))
          return Verdict::unrelated();
        return Verdict::accept_if(std::ranges::all_of(*root.output()->elements, [&](const auto& size) {
          return (size && size->is_constant()) || find_input_axis(match.model(), to_dim(size));
        }));
      })
      .replace([](const Match& match, Rewriter& rewriter) {
        const Value& result = *match.root().output();
        const auto single = [&](int64_t number) {
          return rewriter.constant(Tensor::scalar(number).reshaped(Shape(*result.rank(), 1)));
        };
        Values sizes;
        for (const auto& size : *result.elements) {
          const auto source =
              size->is_constant() ? std::nullopt : find_input_axis(match.model(), to_dim(size));
          sizes.push_back(
              source ? rewriter.op("Gather", {rewriter.op("Shape", {source->input}), single(source->axis)})
                     : single(size->factor));
        }
        return sizes.size() == 1 ? sizes : Values{rewriter.op("Concat", sizes, {{"axis", int64_t{0}}})};
      });
}

Values with_found_target(const Match& match, Rewriter& rewriter) {
  return {rewriter.redo(match.root(), {&match[x], rewriter.integers(match.finding<Integers>())}, {})};
}

Pattern reshape_target() {
  return Pattern("constant-reshape-target", op("Reshape", {x, computed().as(target)}))
      .check([](const Match& match) {
        const Value& result = *match.root().output();
        if (auto sizes = constant_target(match[x], result.type.dims))
          return Verdict::accept(std::move(*sizes));
        return Verdict::refuse(Why::unknown_shape, "the sizes in '{}' are only known at run time",
                               match[target].name);
      })
      .replace(with_found_target);
}

// Expanding an axis to the size that it has is expanding it to 1.
Pattern expand_target() {
  return Pattern("constant-expand-target", op("Expand", {x, computed().where(has_elements).as(target)}))
      .check([](const Match& match) {
        Terms sizes = *match[target].elements;
        const Terms own = to_terms(match[x].type.dims.value_or(Dims{}));
        for (size_t back = 1; back <= std::min(sizes.size(), own.size()); ++back) {
          if (auto& size = sizes[sizes.size() - back]; size && size == own[own.size() - back]) size = Term{1};
        }
        auto constants = to_constants(sizes);
        return constants ? Verdict::accept(std::move(*constants)) : Verdict::unrelated();
      })
      .replace(with_found_target);
}

}  // namespace

std::optional<Integers> constant_target(const Value& from, const std::optional<Dims>& to) {
  if (!to) return std::nullopt;
  Integers sizes;
  bool others_may_be_empty = false;
  for (const Dim& dim : *to) {
    const auto axis = std::ssize(sizes);
    if (dim.size > 0) {
      sizes.push_back(dim.size);
    } else if (axis < from.rank() && dim.same_as((*from.type.dims)[axis])) {
      sizes.push_back(0);
      others_may_be_empty |= dim.is_fixed() || !to_term(dim)->follows_from_inputs();
    } else {
      sizes.push_back(-1);
    }
  }
  // -1 stands for the element count divided by the other sizes, which must not be zero.
  return std::ranges::count(sizes, -1) <= (others_may_be_empty ? 0 : 1) ? std::optional(sizes) : std::nullopt;
}

Patterns shape_patterns() {
  return {known_result(), unchanged_elements(), size_of_input(), reshape_target(), expand_target()};
}

}  // namespace planish
