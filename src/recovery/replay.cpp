#include "recovery/replay.h"

#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "graph/extract.h"
#include "graph/io.h"

namespace planish {
namespace {

// It runs again with each of its readers, so that they can fuse with it and its float result is never kept.
bool is_dequantizer(const Node* node) { return node && node->is("DequantizeLinear"); }

const Node& outermost(const Node* node) {
  while (node->graph->parent) node = node->graph->parent;
  return *node;
}

}  // namespace

Replay::Replay(const Runtime& runtime, const std::vector<Port>& inputs, const std::vector<Feed>& feeds)
    : runtime_(runtime), samples_(feeds.size()) {
  for (const Feed& feed : feeds) {
    for (size_t index = 0; index < inputs.size(); ++index) kept_[inputs[index].name].push_back(feed[index]);
  }
}

bool Replay::is_needed(const Value& value) const {
  return std::ranges::any_of(value.uses, [&](const Use& use) {
    const Node& reader = outermost(use.node);
    return is_dequantizer(&reader) ? is_needed(*reader.output()) : !has_run(reader);
  });
}

std::vector<const Node*> Replay::pending_nodes(const Value& value, Values& read) const {
  std::vector<const Node*> nodes;
  std::unordered_set<const void*> seen{&value};
  for (Values stack{&value}; !stack.empty();) {
    const Value* next = stack.back();
    stack.pop_back();
    if (kept_.contains(next->name)) {
      read.push_back(next);
    } else if (next->producer && seen.insert(next->producer).second) {
      nodes.push_back(next->producer);
      std::ranges::copy_if(dependencies(*next->producer), back_inserter(stack),
                           [&](const Value* input) { return seen.insert(input).second; });
    }
  }
  return nodes;
}

std::vector<Tensor> Replay::compute(const Model& model, const Value& value) {
  if (const auto known = kept_.find(value.name); known != kept_.end()) return known->second;

  Values inputs;
  const auto nodes = pending_nodes(value, inputs);
  for (const Node* node : nodes) done_.insert(node->name);
  Values outputs{&value};
  for (const Node* node : nodes) {
    for (const Value* output : node->outputs) {
      if (output && output != &value && !is_dequantizer(node) && is_needed(*output))
        outputs.push_back(output);
    }
  }

  Model piece = extract(model, inputs, outputs);
  std::vector<std::vector<Tensor>*> sources;
  for (const Value* input : piece.graph().inputs) {
    sources.push_back(&kept_.at(input->name));
    piece.edit(*input).type.dtype = sources.back()->front().dtype();
    if (input->type.dtype == DType::undefined)
      fail("'{}' is not a tensor, so it cannot be kept between layers", input->name);
  }
  std::vector<bool> last_use;
  for (const Value* input : inputs) last_use.push_back(!is_needed(*input));

  // Results that are kept for long would pin down a pool's memory.
  const auto session = runtime_.load(to_image(piece), {.threads = 1, .pool_memory = false});
  std::vector<std::vector<Tensor>> results(outputs.size(), std::vector<Tensor>(samples_));
  parallel_for(samples_, [&](size_t sample, size_t /*worker*/) {
    Feed feed;
    for (size_t input = 0; input < sources.size(); ++input) {
      Tensor& source = (*sources[input])[sample];
      feed.push_back(last_use[input] ? std::exchange(source, {}) : source);
    }
    std::vector<Tensor> computed = session->run(feed);
    for (size_t output = 0; output < computed.size(); ++output)
      results[output][sample] = std::move(computed[output]);
  });
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (last_use[input]) kept_.erase(inputs[input]->name);
  }
  for (size_t output = 0; output < outputs.size(); ++output)
    kept_[outputs[output]->name] = std::move(results[output]);
  return kept_.at(value.name);
}

}  // namespace planish
