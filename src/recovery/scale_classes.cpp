#include "recovery/scale_classes.h"

#include <numeric>

#include "patterns/operands.h"
#include "quant/parameters.h"

namespace planish {
namespace {

class DisjointSets {
 public:
  /// Returns the first of the new elements.
  size_t add(size_t count) {
    const size_t first = parents_.size();
    parents_.resize(first + count);
    std::iota(parents_.begin() + first, parents_.end(), first);
    return first;
  }
  size_t find(size_t element) {
    while (parents_[element] != element) element = parents_[element] = parents_[parents_[element]];
    return element;
  }
  void join(size_t a, size_t b) { parents_[find(a)] = find(b); }

 private:
  std::vector<size_t> parents_;
};

bool passes_scales(const Node* clamp) { return !clamp || clamp->is("Relu"); }

bool is_gate_result(const Value& value) { return value.producer && is_gate(*value.producer); }

// Channels [from, from + count) of an input become those from `to` on of an output.
struct Link {
  const Value* input;
  const Value* output;
  int64_t from = 0;
  int64_t to = 0;
  int64_t count = 0;
};

std::vector<Link> links_along_channels(const Node& node, const Value* result) {
  const bool joins = node.is("Concat");
  std::vector<Link> links;
  int64_t offset = 0;
  for (const Value* part : joins ? node.inputs : node.outputs) {
    if (!part || !part->size(1)) return {};
    links.push_back(joins ? Link{part, result, 0, offset, *part->size(1)}
                          : Link{node.inputs[0], part, offset, 0, *part->size(1)});
    offset += *part->size(1);
  }
  return links;
}

std::vector<Link> links_of_slice(const Node& node, const Value* result) {
  const auto axes = integers(node, "axes", 3, std::nullopt);
  const auto starts = integers(node, "starts", 1);
  const int64_t channels = *node.inputs[0]->size(1);
  if (!axes || !starts ||
      (*result->size(1) != channels && integers(node, "steps", 4, Integers{1}) != Integers{1}))
    return {};
  for (size_t index = 0; index < axes->size(); ++index) {
    if (from_front((*axes)[index], *result->rank()) != 1) continue;
    if (axes->size() > 1 || *result->size(1) == channels) return {};
    return {{node.inputs[0], result, std::clamp<int64_t>(from_front((*starts)[index], channels), 0, channels),
             0, *result->size(1)}};
  }
  return {{node.inputs[0], result, 0, 0, channels}};
}

// How an integer kernel passes scales along axis 1 from its inputs to its results; empty if it does not.
std::vector<Link> links_of(const Kernel& kernel) {
  const Node& node = *kernel.node;
  const Value* result = kernel.outputs()[0];
  Values inputs = kernel.inputs();
  const auto has_channels = [](const Value* value) { return value->size(1).has_value(); };
  if (!kernel.is_int8() || (kernel.role != Role::rescaling && kernel.role != Role::moving) ||
      !passes_scales(kernel.clamp) || !has_channels(result) || !std::ranges::all_of(inputs, has_channels)) {
    return {};
  }
  if (is_any(node, {"Concat", "Split"}) && from_front(node.get<int64_t>("axis", 0), *result->rank()) == 1) {
    return links_along_channels(node, result);
  }
  if (node.is("Slice")) return links_of_slice(node, result);

  const auto is_flat = [](const Value* value) {
    return std::all_of(value->type.dims->begin() + 2, value->type.dims->end(),
                       [](const Dim& dim) { return dim.size == 1; });
  };
  const bool reshapes =
      is_any(node, {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}) && is_flat(inputs[0]) && is_flat(result);
  if (node.is("Mul")) {
    std::erase_if(inputs, [](const Value* input) { return is_gate_result(*input); });
    if (inputs.size() != 1) return {};
  } else if (node.is("Add") ? inputs.size() != 2
                            : !reshapes && !is_any(node, {"MaxPool", "AveragePool", "GlobalAveragePool",
                                                          "LeakyRelu", "Resize"})) {
    return {};
  }
  std::vector<Link> links;
  for (const Value* input : inputs) {
    if (input->size(1) != result->size(1) || (!reshapes && input->rank() != result->rank())) return {};
    links.push_back({input, result, 0, 0, *result->size(1)});
  }
  return links;
}

class Analysis {
 public:
  explicit Analysis(const Placement& placement) : placement_(placement) {
    for (const Kernel& kernel : placement.kernels()) links_[&kernel] = links_of(kernel);
    for (const Value* tensor : placement.quantized_tensors()) add(*tensor);
    for (const Value* tensor : placement.dynamic_inputs()) {
      if (!positions_.contains(tensor)) add(*tensor);
    }
    for (const Kernel& kernel : placement.kernels()) {
      for (const Link& link : links_[&kernel]) join(link);
    }
  }

  std::vector<ScaleClass> classes() {
    std::map<size_t, std::vector<const Entry*>> components;
    for (size_t index = 0; index < entries_.size(); ++index)
      components[tensors_.find(index)].push_back(&entries_[index]);
    std::vector<ScaleClass> found;
    for (const auto& [root, entries] : components) {
      ScaleClass group{.channels_last = entries[0]->channels_last};
      std::unordered_map<size_t, size_t> numbers;
      for (const Entry* entry : entries) {
        Member& member = group.members.emplace_back(entry->member);
        for (size_t& scale : member.scales)
          scale = numbers.try_emplace(channels_.find(scale), numbers.size()).first->second;
      }
      group.scale_count = numbers.size();
      if (!group.has(Source::blocked) && !group.has(Reader::blocked) && group.has(Reader::weights))
        found.push_back(std::move(group));
    }
    return found;
  }

 private:
  struct Entry {
    Member member;
    bool channels_last = false;
  };

  const Kernel* weighted_reader(const Use& use) const {
    const Kernel* kernel = placement_.kernel_of(use.node);
    return kernel && kernel->role == Role::weighted && kernel->adjustable && kernel->node == use.node &&
                   use.operand == 0
               ? kernel
               : nullptr;
  }

  Source source_of(const Value& tensor) const {
    const Kernel* maker = placement_.kernel_of(tensor.producer);
    const bool in_integers = placement_.is_made_in_integers(tensor);
    const bool all_weighted =
        std::ranges::all_of(tensor.uses, [&](const Use& use) { return weighted_reader(use); });
    if (tensor.is_output()) return in_integers ? Source::blocked : Source::inserted;
    if (maker && maker->role == Role::weighted && maker->adjustable && passes_scales(maker->clamp) &&
        (in_integers || all_weighted))
      return Source::weights;
    if (in_integers) return links_.at(maker).empty() ? Source::blocked : Source::linked;
    const Node* norm = tensor.producer;
    if (norm && norm->is("LayerNormalization") && norm->output() == &tensor && all_weighted &&
        norm->constant_input(1) && norm->constant_input(1)->rank() == 1 &&
        (!norm->input(2) ||
         (norm->constant_input(2) && norm->constant_input(2)->shape() == norm->constant_input(1)->shape())) &&
        std::ranges::none_of(tensor.uses, [](const Use& use) { return use.node->is("Conv"); })) {
      return Source::norm;
    }
    return Source::inserted;
  }

  Reader reader_of(const Use& use, const Value& tensor, Source source) const {
    if (source == Source::inserted && !placement_.reads_integers(use)) return Reader::unchanged;
    if (weighted_reader(use)) return Reader::weights;
    if (!placement_.reads_integers(use)) return use.node->graph->parent ? Reader::blocked : Reader::restored;
    if (is_gate(*use.node)) return source == Source::inserted ? Reader::blocked : Reader::gate;
    const auto& links = links_.at(placement_.kernel_of(use.node));
    return std::ranges::count(links, &tensor, &Link::input) > 0 ? Reader::linked : Reader::blocked;
  }

  void add(const Value& tensor) {
    Entry entry{{&tensor, source_of(tensor)}};
    // Whether each neighbour has the channels last, and how many it has.
    std::set<std::pair<bool, int64_t>> views;
    const auto view = [&](const Kernel& kernel, int64_t channels) {
      views.emplace(kernel.node->is("MatMul") && tensor.rank() != 2, channels);
    };
    const Kernel* maker = placement_.kernel_of(tensor.producer);
    if (entry.member.source == Source::weights) view(*maker, maker->channel_count());
    if (entry.member.source == Source::linked) views.emplace(false, tensor.size(1).value_or(0));
    for (const Use& use : tensor.uses) {
      const Reader reader = entry.member.readers.emplace_back(reader_of(use, tensor, entry.member.source));
      if (reader == Reader::weights) view(*weighted_reader(use), weighted_reader(use)->input_channel_count());
      if (reader == Reader::linked) views.emplace(false, tensor.size(1).value_or(0));
    }
    if (views.size() != 1 || !tensor.rank() ||
        (entry.member.source == Source::norm &&
         tensor.producer->constant_input(1)->size() != views.begin()->second)) {
      entry.member.source = Source::blocked;
    } else {
      entry.channels_last = views.begin()->first;
      entry.member.scales.resize(views.begin()->second);
      std::iota(entry.member.scales.begin(), entry.member.scales.end(),
                channels_.add(entry.member.scales.size()));
    }
    positions_[&tensor] = tensors_.add(1);
    entries_.push_back(std::move(entry));
  }

  void join(const Link& link) {
    tensors_.join(positions_.at(link.input), positions_.at(link.output));
    const auto& from = entries_[positions_.at(link.input)].member.scales;
    const auto& to = entries_[positions_.at(link.output)].member.scales;
    for (int64_t channel = 0; channel < link.count && !from.empty() && !to.empty(); ++channel) {
      channels_.join(from.at(link.from + channel), to.at(link.to + channel));
    }
  }

  const Placement& placement_;
  std::unordered_map<const Kernel*, std::vector<Link>> links_;
  std::vector<Entry> entries_;
  std::unordered_map<const Value*, size_t> positions_;
  DisjointSets tensors_;
  DisjointSets channels_;
};

}  // namespace

bool ScaleClass::has(Source source) const { return std::ranges::count(members, source, &Member::source) > 0; }

bool ScaleClass::has(Reader reader) const {
  return std::ranges::any_of(
      members, [&](const Member& member) { return std::ranges::count(member.readers, reader) > 0; });
}

std::vector<ScaleClass> find_scale_classes(const Placement& placement) {
  return Analysis(placement).classes();
}

}  // namespace planish
