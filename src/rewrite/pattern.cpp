#include "rewrite/pattern.h"

#include <ranges>

#include "base/error.h"
#include "graph/extract.h"

namespace planish {

Match::Match(const Pattern& pattern, const Model& model, const Evaluator& evaluator, Binding binding,
             bool frozen)
    : pattern_(&pattern),
      model_(&model),
      evaluator_(&evaluator),
      frozen_(frozen),
      captures_(std::move(binding.captures)) {
  for (const Node* node : binding.nodes | std::views::reverse) {
    if (std::ranges::find(nodes_, node) == nodes_.end()) nodes_.push_back(node);
  }
}

std::shared_ptr<const Group> Match::group() const {
  for (const Node* node : nodes_ | std::views::reverse) {
    if (node->group) return node->group;
  }
  return nullptr;
}

const Value* Match::find(const Capture& capture) const {
  for (const auto& [name, value] : captures_) {
    if (name == capture.name()) return value;
  }
  return nullptr;
}

const Value& Match::operator[](const Capture& capture) const {
  const Value* value = find(capture);
  if (!value) fail("pattern '{}' did not capture '{}'", pattern_->name(), capture.name());
  return *value;
}

const Node& Match::node(const Capture& capture) const {
  const Node* producer = (*this)[capture].producer;
  if (!producer) fail("'{}' of pattern '{}' is not a node's result", capture.name(), pattern_->name());
  return *producer;
}

const Tensor& Match::constant(const Capture& capture) const {
  const Tensor* tensor = (*this)[capture].constant();
  if (!tensor) fail("'{}' of pattern '{}' is not a constant", capture.name(), pattern_->name());
  return *tensor;
}

bool Match::precedes_root(const Node& node) const {
  return node.graph == root().graph && &node != &root() && node.sweep == root().sweep;
}

Values Match::variables() const {
  Values found;
  for (const Node* node : nodes_) {
    if (node->is("Shape") || node->is("Size")) continue;
    std::ranges::copy_if(node->inputs, back_inserter(found),
                         [](const Value* input) { return input && input->is_variable; });
  }
  return found;
}

std::vector<Tensor> Match::evaluate(const Values& values) const {
  return (*evaluator_)(extract(*model_, {}, values));
}

}  // namespace planish
