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

std::optional<size_t> Units::unit_of(std::string_view name, bool converts) const {
  const auto [node, value] = names_.namesake(name);
  if (node) return owners_.at(node);
  if (!value) return std::nullopt;
  // Making integers of a float tensor is a cost of the layer that reads them.
  for (const Use& use : value->uses) {
    if (converts && placement_.reads_integers(use)) return owners_.at(use.node);
  }
  return value->producer ? owners_.at(value->producer) : 0;
}

// A compiler may make one kernel of several layers with weights.
std::vector<size_t> Units::units_of(const Layer& layer) const {
  const bool converts = layer.converts || layer.op == "QuantizeLinear" || layer.name.ends_with("/divide");
  std::vector<size_t> weighted;
  std::vector<size_t> first;
  for (const std::string& name : layer.nodes.empty() ? std::vector{layer.name} : layer.nodes) {
    const size_t unit = unit_of(name, converts).value_or(size());
    if (unit >= size()) continue;
    if (layers_[unit]->id() == name) weighted.push_back(unit);
    if (first.empty()) first.push_back(unit);
  }
  return weighted.empty() ? first : weighted;
}

std::vector<double> Units::times(const std::vector<Layer>& profile) const {
  std::vector<double> times(size());
  if (times.empty()) return times;
  std::vector<size_t> units{0};
  for (const Layer& layer : profile) {
    // What the runtime added under a name of its own goes with the kernel before it.
    if (auto own = units_of(layer); !own.empty()) units = std::move(own);
    for (const size_t unit : units) times[unit] += layer.mean_ms / static_cast<double>(units.size());
  }
  return times;
}

std::vector<Units::Crossing> Units::crossings() const {
  std::vector<Crossing> found;
  for (const Value* tensor : placement_.quantized_tensors()) {
    const Kernel* maker = placement_.kernel_of(tensor->producer);
    const bool is_fused = maker && (maker->role == Role::passing || maker->role == Role::residual);
    if (!is_fused && !placement_.is_made_in_integers(*tensor)) continue;
    const size_t from = owners_.at(tensor->producer);
    for (const Use& use : tensor->uses) {
      if (placement_.reads_integers(use) && owners_.at(use.node) != from)
        found.push_back({tensor, from, owners_.at(use.node)});
    }
  }
  return found;
}

}  // namespace planish
