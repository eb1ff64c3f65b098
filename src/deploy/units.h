#pragma once

#include "deploy/layer_names.h"
#include "quant/placement.h"

namespace planish {

/// A model cut into units: each layer with weights, together with the nodes that follow it up to the next.
/// A unit is what changes its time when the layer changes its precision. Refers to the placement.
class Units {
 public:
  explicit Units(const Placement& placement);

  size_t size() const { return layers_.size(); }
  const Kernel& layer(size_t unit) const { return *layers_[unit]; }

  /// The milliseconds of each unit, from a runtime's profile of any build of the model.
  std::vector<double> times(const std::vector<Layer>& profile) const;

  /// A tensor that one unit makes as integers and another reads as integers. It has to be converted if only
  /// one of them is INT8.
  struct Crossing {
    const Value* tensor;
    size_t from;
    size_t to;
  };
  std::vector<Crossing> crossings() const;

 private:
  std::optional<size_t> unit_of(std::string_view name, bool converts) const;
  std::vector<size_t> units_of(const Layer& layer) const;

  const Placement& placement_;
  std::vector<const Kernel*> layers_;
  std::unordered_map<const Node*, size_t> owners_;
  LayerNames names_;
};

}  // namespace planish
