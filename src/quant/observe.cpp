#include "quant/observe.h"

#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "data/subset.h"
#include "graph/io.h"

namespace planish {
namespace {

Model with_observers(const Model& model, const Values& tensors) {
  Model observed = model;
  observed.opsets[std::string(observer_domain)] = 1;
  const auto counterparts = values_by_name(observed);

  std::unordered_map<const Node*, size_t> positions{{nullptr, 0}};
  for (const Node& node : model.graph().nodes) positions.emplace(&node, positions.size());
  // ONNX Runtime works towards the last leaf of the graph first. With the observers in reverse, each runs
  // right after its tensor is made, while that is still in the cache.
  std::vector<int64_t> slots(tensors.size());
  std::iota(slots.begin(), slots.end(), 0);
  std::ranges::stable_sort(slots, std::greater(),
                           [&](int64_t slot) { return positions.at(tensors[slot]->producer); });

  Values receipts;
  for (const int64_t slot : slots) {
    const Operation operation{std::string(observer_op), {{"slot", slot}}, std::string(observer_domain)};
    receipts.push_back(
        observed.emit(observed.graph(), nullptr, operation, {counterparts.at(tensors[slot]->name)}).output());
    observed.edit(*receipts.back()).type = {DType::float32, Dims{}};
  }
  observed.set_outputs(observed.graph(), receipts);
  observed.erase_unused();
  return observed;
}

}  // namespace

void observe(const Runtime& runtime, const Model& model, const Values& tensors, const Dataset& data,
             const std::function<void(const Observation&)>& see, Progress& progress) {
  if (tensors.empty()) return;
  // Whole samples on one thread each scale better than threads within a layer.
  thread_local size_t current_sample = 0;
  const Observer observer = [&](int64_t slot, const Shape& shape, std::span<const float> values) {
    see({static_cast<size_t>(slot), current_sample, shape, values});
  };
  const auto session =
      runtime.load(to_image(with_observers(model, tensors)), {.threads = 1, .observer = observer});
  parallel_for(data.size(), [&](size_t sample, size_t /*worker*/) {
    current_sample = sample;
    const Feed feed = data.feed(sample);
    try {
      session->run(feed);
    } catch (const Error& error) {
      fail("sample '{}': {}", data.describe(sample), error.what());
    }
    progress.advance();
  });
}

std::vector<size_t> element_counts(const Runtime& runtime, const Model& model, const Values& tensors,
                                   const Dataset& data) {
  std::vector<size_t> counts(tensors.size());
  Progress silent;
  observe(
      runtime, model, tensors, Subset(data, {0}),
      [&](const Observation& seen) { counts[seen.tensor] = seen.values.size(); }, silent);
  return counts;
}

}  // namespace planish
