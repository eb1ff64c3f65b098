// Work that does not depend on the model's inputs is done once, here.

#include <set>

#include "base/error.h"
#include "graph/shapes.h"
#include "patterns/families.h"

namespace planish {
namespace {

const Capture x{"x"};

Values found_constants(const Match& match, Rewriter& rewriter) {
  Values results;
  auto tensor = match.finding<std::vector<Tensor>>().begin();
  for (const Value* output : match.root().outputs) {
    results.push_back(output && output->is_used() ? rewriter.constant(*tensor++) : nullptr);
  }
  return results;
}

Verdict accept_constant(Tensor tensor) { return Verdict::accept(std::vector{std::move(tensor)}); }

struct AttributeTensor {
  Verdict operator()(std::monostate /*sparse*/) const {
    return Verdict::refuse(Why::unsupported_attribute,
                           "the constant is sparse, and only dense ones are folded");
  }
  Verdict operator()(const Tensor& tensor) const { return accept_constant(tensor); }
  Verdict operator()(const std::string& text) const { return accept_constant(Tensor::strings({}, {text})); }
  Verdict operator()(const std::vector<std::string>& texts) const {
    return accept_constant(Tensor::strings({std::ssize(texts)}, texts));
  }
  template <typename T>
  Verdict operator()(const std::vector<T>& numbers) const {
    return accept_constant(Tensor::vector(numbers));
  }
  Verdict operator()(auto number) const { return accept_constant(Tensor::scalar(number)); }
};

Pattern constant_node() {
  return Pattern("constant-to-initializer", op("Constant", {}))
      .check([](const Match& match) {
        const Attributes& attributes = match.root().attributes;
        return attributes.size() == 1 ? std::visit(AttributeTensor{}, attributes[0].data)
                                      : Verdict::unrelated();
      })
      .replace(found_constants);
}

// The result shares the constant's elements, so this needs neither a runtime nor a copy.
Pattern reshaped_constant() {
  return Pattern("reshape-constant",
                 op_among({"Reshape", "Flatten", "Squeeze", "Unsqueeze"}, {constant().as(x), rest()}))
      .check([](const Match& match) {
        const auto shape = shape_of(*match.root().output());
        if (!shape || element_count(*shape) != match.constant(x).size()) return Verdict::unrelated();
        return accept_constant(match.constant(x).reshaped(*shape));
      })
      .replace(found_constants);
}

// Runtimes take a list of one number for a scalar at run time, but refuse to load a Range that stores one.
Pattern range_operand() {
  const auto is_listed = [](const Value* operand) { return operand->rank() > 0 && single_number(*operand); };
  return Pattern("scalar-range-operands", op("Range", {rest()}))
      .check([=](const Match& match) {
        return Verdict::accept_if(std::ranges::any_of(match.root().inputs, is_listed));
      })
      .replace([=](const Match& match, Rewriter& rewriter) {
        Values inputs = match.root().inputs;
        for (const Value*& input : inputs) {
          if (is_listed(input)) input = rewriter.constant(input->constant()->reshaped({}));
        }
        return Values{rewriter.redo(match.root(), inputs)};
      });
}

bool is_foldable(const Match& match) {
  const Node& node = match.root();
  // A loop may run for any time.
  return std::ranges::all_of(node.inputs, [](const Value* input) { return !input || input->constant(); }) &&
         !node.inputs.empty() && node.domain.empty() && node.subgraphs.empty() && !is_random(node) &&
         !is_quantizer(node) && !node.is("Identity") && operator_version(match.model(), node);
}

// In floating point, since a shape that is refused may overflow an integer.
std::optional<double> element_bound(const Node& node, const Value& output, double input_elements) {
  if (is_any(node, {"NonZero", "Unique", "Compress"}))
    return input_elements * std::max<double>(1, node.is("NonZero") ? *node.inputs[0]->rank() : 1);
  const auto shape = shape_of(output);
  if (!shape) return std::nullopt;
  double elements = 1;
  for (const int64_t size : *shape) elements *= static_cast<double>(size);
  return elements;
}

// Processors trap on this, and it may sit in a branch that never runs.
bool divides_integers_by_zero(const Node& node) {
  return is_any(node, {"Div", "Mod"}) && is_integer(node.inputs[1]->type.dtype) &&
         std::ranges::count(node.constant_input(1)->to_int64s(), 0) > 0;
}

Verdict evaluate_root(const Match& match) {
  constexpr double most_new_elements = 1 << 18;
  if (!is_foldable(match) || (match.keeps_variables() && !match.variables().empty()))
    return Verdict::unrelated();
  const Node& node = match.root();
  // Twins are merged first, so that layers which share a weight go on sharing it.
  if (find_twin(node, [](const Node&) { return true; })) return Verdict::unrelated();
  double input_elements = 0;
  for (const Value* input : std::set(node.inputs.begin(), node.inputs.end())) {
    if (input) input_elements += static_cast<double>(input->constant()->size());
  }
  Values used;
  for (const Value* output : node.outputs) {
    if (!output || !output->is_used()) continue;
    if (!output->container_type.empty()) return Verdict::unrelated();
    const auto elements = element_bound(node, *output, input_elements);
    if (!elements) return Verdict::refuse(Why::unknown_shape, "the size of '{}' is not known", output->name);
    if (*elements > input_elements + most_new_elements) {
      return Verdict::refuse(Why::too_large, "'{}' would store {:.0f} elements in the place of {:.0f}",
                             output->name, *elements, input_elements);
    }
    used.push_back(output);
  }
  if (used.empty()) return Verdict::unrelated();
  if (divides_integers_by_zero(node)) return Verdict::refuse(Why::cannot_evaluate, "it divides by zero");
  try {
    return Verdict::accept(match.evaluate(used));
  } catch (const Error& error) {
    return Verdict::refuse(Why::cannot_evaluate, "{}", error.what());
  }
}

Pattern constant_condition() {
  return Pattern("inline-if", op("If", {any_number().as(x)}))
      .check([](const Match& match) {
        const std::string_view taken = single_number(match[x]) != 0 ? "then_branch" : "else_branch";
        const Graph* branch =
            std::ranges::find(match.root().subgraphs, taken, &Subgraph::attribute)->graph.get();
        for (const Value& value : branch->values) {
          if (!value.producer && !value.constant())
            return Verdict::refuse(Why::not_constant, "'{}' in its branch is not a dense constant",
                                   value.name);
        }
        return Verdict::accept(branch);
      })
      .replace([](const Match& match, Rewriter& rewriter) {
        return rewriter.inline_graph(*match.finding<const Graph*>());
      });
}

}  // namespace

Patterns constant_patterns() {
  return {constant_node(), reshaped_constant(), range_operand(),
          Pattern("fold-constants", any_node()).check(evaluate_root).replace(found_constants),
          constant_condition()};
}

}  // namespace planish
