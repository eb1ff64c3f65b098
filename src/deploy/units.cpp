#include "deploy/units.h"

namespace planish {

Units::Units(const Placement& placement) : placement_(placement), names_(placement.model()) {
  for (const Node& node : placement.model().graph().nodes) {
    size_t owner = 0;
    if (const Kernel* kernel = placement.kernel_of(&node);
        kernel && kernel->role == Role::weighted && kernel->node == &node) {
      owner = layers_.size();
      layers_.push_back(kernel);
    }
    for (const Value* input : dependencies(node))
      owner = std::max(owner, input->producer ? owners_.at(input->producer) : 0);
    owners_[&node] = owner;
  }
}

std::optional<size_t> Units::unit_of(const Layer& layer) const {
  const auto [node, value] = names_.namesake(layer);
  if (node) return owners_.at(node);
  if (!value) return std::nullopt;
  // Making integers of a float tensor is a cost of the layer that reads them.
  const bool converts = layer.op == "QuantizeLinear" || layer.name.ends_with("/divide");
  for (const Use& use : value->uses) {
    if (converts && placement_.reads_integers(use)) return owners_.at(use.node);
  }
  return value->producer ? owners_.at(value->producer) : 0;
}

std::vector<double> Units::times(const std::vector<Layer>& profile) const {
  std::vector<double> times(size());
  size_t unit = 0;
  for (const Layer& layer : profile) {
    // What the runtime added under a name of its own goes with the kernel before it.
    unit = unit_of(layer).value_or(unit);
    if (!times.empty()) times[unit] += layer.mean_ms;
  }
  return times;
}

std::vector<Units::Crossing> Units::crossings() const {
  std::vector<Crossing> found;
  for (const Value* tensor : placement_.quantized_tensors()) {
    if (!placement_.is_made_in_integers(*tensor)) continue;
    const size_t from = owners_.at(tensor->producer);
    for (const Use& use : tensor->uses) {
      if (placement_.reads_integers(use) && owners_.at(use.node) != from)
        found.push_back({tensor, from, owners_.at(use.node)});
    }
  }
  return found;
}

}  // namespace planish
