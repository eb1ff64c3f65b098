#include "graph/extract.h"

#include "base/error.h"

namespace planish {

Model extract(const Model& model, const Values& inputs, const Values& outputs) {
  Model part(
      {.ir_version = model.ir_version, .opsets = model.opsets, .extras = model.extras, .files = model.files});
  part.edit(part.graph()).name = "part";
  Model::Counterparts counterparts;
  for (const Value* input : inputs) {
    Value& copy = part.add_value(part.graph(), input->name);
    copy.type = input->type;
    if (input->is_input) copy.declaration = input->declaration;
    part.add_input(copy);
    counterparts[input] = &copy;
  }

  Values pending(outputs.rbegin(), outputs.rend());
  while (!pending.empty()) {
    const Value* value = pending.back();
    if (counterparts.contains(value)) {
      pending.pop_back();
    } else if (value->constant()) {
      counterparts[value] = part.add_constant(part.graph(), value->name, *value->constant());
    } else if (!value->producer) {
      fail("the part depends on '{}', which is not among its inputs", value->name);
    } else {
      const size_t waiting = pending.size();
      for (const Value* needed : dependencies(*value->producer)) {
        if (!counterparts.contains(needed)) pending.push_back(needed);
      }
      if (pending.size() == waiting) part.copy_node(*value->producer, part.graph(), nullptr, counterparts);
    }
  }

  Values results;
  for (const Value* output : outputs) results.push_back(counterparts.at(output));
  part.set_outputs(part.graph(), results);
  return part;
}

}  // namespace planish
