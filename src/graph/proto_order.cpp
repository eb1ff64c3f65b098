#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "graph/proto.h"

namespace planish {
namespace {

void collect_reads(const onnx::NodeProto& node, std::vector<std::string_view>& reads);

void collect_outer_reads(const onnx::GraphProto& graph, std::vector<std::string_view>& reads) {
  std::unordered_set<std::string_view> local;
  std::vector<std::string_view> inner;
  for (const auto& input : graph.input()) local.insert(input.name());
  for (const auto& initializer : graph.initializer()) local.insert(initializer.name());
  for (const auto& node : graph.node()) {
    collect_reads(node, inner);
    local.insert(node.output().begin(), node.output().end());
  }
  for (const auto& output : graph.output()) inner.emplace_back(output.name());
  std::ranges::copy_if(inner, back_inserter(reads),
                       [&](std::string_view name) { return !local.contains(name); });
}

void collect_reads(const onnx::NodeProto& node, std::vector<std::string_view>& reads) {
  reads.insert(reads.end(), node.input().begin(), node.input().end());
  for (const auto& attribute : node.attribute()) {
    if (attribute.has_g()) collect_outer_reads(attribute.g(), reads);
    for (const auto& graph : attribute.graphs()) collect_outer_reads(graph, reads);
  }
}

}  // namespace

void sort_topologically(onnx::GraphProto& graph) {
  std::unordered_map<std::string_view, int> producers;
  for (int index = 0; index < graph.node_size(); ++index) {
    for (const std::string& output : graph.node(index).output()) {
      if (!output.empty()) producers.emplace(output, index);
    }
  }

  enum class State { waiting, open, placed };
  std::vector<State> states(graph.node_size(), State::waiting);
  std::vector<int> order;
  std::vector<int> stack;
  std::vector<std::string_view> reads;
  for (int index = graph.node_size(); index-- > 0;) stack.push_back(index);
  while (!stack.empty()) {
    const int index = stack.back();
    if (states[index] != State::waiting) {
      if (std::exchange(states[index], State::placed) == State::open) order.push_back(index);
      stack.pop_back();
      continue;
    }
    states[index] = State::open;
    reads.clear();
    collect_reads(graph.node(index), reads);
    for (const std::string_view name : reads) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      if (states[producer->second] == State::open) fail("tensor '{}' depends on itself", name);
      if (states[producer->second] == State::waiting) stack.push_back(producer->second);
    }
  }

  if (std::ranges::is_sorted(order)) return;
  google::protobuf::RepeatedPtrField<onnx::NodeProto> sorted;
  for (const int index : order) sorted.Add()->Swap(graph.mutable_node(index));
  graph.mutable_node()->Swap(&sorted);
}

}  // namespace planish
