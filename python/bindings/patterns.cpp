// Patterns that are written in Python, for the engine that runs the built-in ones.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>

#include "base/error.h"
#include "bindings.h"
#include "graph/shapes.h"
#include "graph_parts.h"
#include "rewrite/rewriter.h"
#include "training/trainable.h"

namespace planish {
namespace {

// Python only ever sees copies, so nothing that it keeps can outlive the match.
nb::object call_with(const nb::callable& function, const Match& match,
                     const std::vector<std::string>& captures) {
  std::map<std::string, ValueParts> values;
  for (const std::string& name : captures) {
    if (const Value* value = match.find(Capture(name))) values[name] = parts_of(*value);
  }
  std::vector<NodeParts> nodes;
  for (const Node* node : match.nodes()) nodes.push_back(parts_of(*node));
  return function(values, nodes);
}

// A formula is a capture's name, a tensor, or an operator with formulas for its inputs.
const Value* write_formula(nb::handle formula, const Match& match, Rewriter& rewriter) {
  if (formula.is_none()) return nullptr;
  if (nb::isinstance<nb::str>(formula)) return &match[Capture(nb::cast<std::string>(formula))];
  if (nb::isinstance<Tensor>(formula)) return rewriter.constant(nb::cast<Tensor>(formula));
  Values inputs;
  for (const nb::handle input : nb::object(formula[1]))
    inputs.push_back(write_formula(input, match, rewriter));
  const Value* result = rewriter.op(nb::cast<std::string>(formula[0]), inputs,
                                    to_attributes(nb::cast<AttributeMap>(formula[2])));
  if (!operator_version(match.model(), *result->producer))
    fail("pattern '{}' makes '{}', which is no operator of ONNX's opset {}", match.pattern().name(),
         result->producer->op, match.opset());
  check_node(match.model(), *result->producer);
  return result;
}

// `check` gives whether to go on, or the reason not to. Without `kind`, the pattern replaces.
Pattern python_pattern(const std::string& name, const Expr& expr, const std::vector<std::string>& captures,
                       nb::callable check, nb::callable replace, const std::string& kind) {
  return Pattern(name, expr)
      .check([captures, check = share(std::move(check))](const Match& match) {
        const nb::gil_scoped_acquire held;
        const nb::object answer = call_with(*check, match, captures);
        if (!nb::isinstance<nb::str>(answer)) return Verdict::accept_if(nb::cast<bool>(answer));
        return Verdict::refuse(Why::declined, "{}", nb::cast<std::string>(answer));
      })
      .replace([captures, replace = share(std::move(replace))](const Match& match, Rewriter& rewriter) {
        const nb::gil_scoped_acquire held;
        return Values{write_formula(call_with(*replace, match, captures), match, rewriter)};
      })
      .fuse([kind](const Match&) { return kind; });
}

auto transform(Model& model, const Patterns& convert, const Patterns& fuse,
               const std::set<std::string>& disabled) {
  const Plan plan = interruptibly(
      [&](Progress& progress) { return transform_trainable(model, convert, fuse, disabled, progress); });
  std::vector<std::tuple<std::string, std::string, std::vector<std::string>, std::string, bool>> steps;
  steps.reserve(plan.steps.size());
  for (const Step& step : plan.steps)
    steps.emplace_back(step.id, step.pattern, step.nodes, step.group, step.apply);
  std::vector<std::tuple<std::string, std::string, std::string, std::string>> refusals;
  refusals.reserve(plan.refusals.size());
  for (const Refusal& refusal : plan.refusals)
    refusals.emplace_back(refusal.pattern, refusal.node, to_string(refusal.why), refusal.message);
  return std::pair(steps, refusals);
}

}  // namespace

void def_patterns(nb::module_& module) {
  nb::class_<Expr>(module, "Expr")
      .def_static("any_value", any_value)
      .def_static("constant", constant)
      .def_static("scalar", scalar)
      .def_static("rest", rest)
      .def_static("op", op_among)

      .def("named", [](const Expr& expr, const std::string& name) { return expr.as(Capture(name)); });
  nb::class_<Pattern>(module, "Pattern").def(nb::new_(&python_pattern)).def_prop_ro("name", &Pattern::name);
  module.def("target_patterns", [](const std::string& name) {
    Target target = make_target(name, Processor::any);
    return std::pair(std::move(target.convert), std::move(target.fuse));
  });
  module.def("transform_trainable", transform);
}

}  // namespace planish
