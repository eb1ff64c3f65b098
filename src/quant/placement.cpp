#include "quant/placement.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <ranges>

#include "base/error.h"
#include "patterns/operands.h"
#include "quant/weights.h"

namespace planish {
namespace {

// The reasons that Planish gives by itself.
constexpr std::string_view has_kernel = "the target has an integer kernel for it";
constexpr std::string_view has_dynamic_kernel =
    "the target has an integer kernel for it, which takes and gives floats and finds its scale as it runs";
constexpr std::string_view between_kernels = "it lies between integer kernels";
constexpr std::string_view unlike_channels =
    "it makes an output whose channels differ too much in size to share a scale";
constexpr std::string_view float_input = "it reads the float tensor ";
constexpr std::string_view makes_output = "it makes an output of the model";
constexpr std::string_view no_integer_maker = "it follows no integer kernel that it could join";
constexpr std::string_view no_integer_reader = "no integer kernel reads its result";

void set(Kernel& kernel, Precision precision, std::string_view reason) {
  kernel.precision = precision;
  kernel.half = Half::none;
  kernel.is_dynamic = kernel.can_be_dynamic && precision == Precision::int8;
  kernel.reason = reason;
}

bool apply_request(Kernel& kernel, const Requests& requests) {
  const auto request = requests.find(kernel.id());
  if (request == requests.end()) return false;
  if (kernel.role != Role::floating) {
    set(kernel, request->second.precision, request->second.reason);
    kernel.half = request->second.half;
  } else if (request->second.precision == Precision::int8) {
    fail("layer '{}' cannot be int8: {}", kernel.id(), kernel.reason);
  }
  return true;
}

// Channels whose weights differ this much in size, such as boxes and scores, cannot share one 8-bit range.
bool has_unlike_channels(const Kernel& kernel) {
  constexpr float most_ratio = 16;
  std::vector<float> reaches;
  for (const Range& range : channel_ranges(kernel.weights(), kernel.channel_axis())) {
    if (range.low != range.high) reaches.push_back(std::max(-range.low, range.high));
  }
  return !reaches.empty() && std::ranges::max(reaches) > most_ratio * std::ranges::min(reaches);
}

bool is_named(const Node& node, const std::string& glob, bool by_operator = true) {
  const auto fits = [&](const std::string& name) {
    return name == glob || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  };
  return fits(node.name) || std::ranges::any_of(node.sources, fits) || (by_operator && fits(node.op)) ||
         (node.group && (fits(node.group->name) || fits(node.group->kind)));
}

}  // namespace

Placement::Placement(const Model& model, std::vector<Kernel> kernels, const Requests& requests)
    : model_(&model), kernels_(std::move(kernels)) {
  for (size_t index = 0; index < kernels_.size(); ++index) {
    for (const Node* node : {kernels_[index].node, kernels_[index].bias_add, kernels_[index].clamp}) {
      if (node) kernel_index_[node] = index;
    }
  }
  find_nodes_before_weights();
  decide_weighted(requests);
  decide_followers(requests);
  decide_fused(requests);
}

const Kernel* Placement::kernel_of(const Node* node) const {
  const auto index = kernel_index_.find(node);
  return index == kernel_index_.end() ? nullptr : &kernels_[index->second];
}

std::vector<const Kernel*> Placement::int8_layers() const {
  std::vector<const Kernel*> layers;
  for (const Kernel& kernel : kernels_) {
    if (kernel.is_int8() && kernel.role == Role::weighted) layers.push_back(&kernel);
  }
  return layers;
}

std::vector<const Kernel*> Placement::layers_with_integer_weights() const {
  std::vector<const Kernel*> layers;
  for (const Kernel& kernel : kernels_) {
    if (kernel.role == Role::weighted && (kernel.is_int8() || kernel.half == Half::weights))
      layers.push_back(&kernel);
  }
  return layers;
}

void Placement::find_nodes_before_weights() {
  for (const Node& node : model_->graph().nodes | std::views::reverse) {
    const Kernel* kernel = kernel_of(&node);
    if (!before_weights_.contains(&node) &&
        !(kernel && kernel->role == Role::weighted && kernel->node == &node))
      continue;
    for (const Value* input : dependencies(node)) before_weights_.insert(input->producer);
  }
}

bool Placement::needs_float_result(const Kernel& kernel) const {
  return !before_weights_.contains(kernel.node) && has_unlike_channels(kernel);
}

void Placement::decide_weighted(const Requests& requests) {
  const bool all_are_small = std::ranges::none_of(kernels_, [](const Kernel& kernel) {
    return kernel.role == Role::weighted && kernel.doubt.kind == Doubt::Kind::none;
  });
  for (Kernel& kernel : kernels_) {
    if (kernel.role != Role::floating) set(kernel, Precision::floating, "");
    if (kernel.role == Role::passing) continue;
    if (apply_request(kernel, requests) || kernel.role != Role::weighted) continue;
    if (kernel.doubt.kind == Doubt::Kind::disputed ||
        (kernel.doubt.kind == Doubt::Kind::small && !all_are_small)) {
      set(kernel, Precision::floating, kernel.doubt.reason);
    } else if (!kernel.float_result && !kernel.can_be_dynamic && needs_float_result(kernel)) {
      set(kernel, Precision::floating, unlike_channels);
    } else {
      set(kernel, Precision::int8, kernel.can_be_dynamic ? has_dynamic_kernel : has_kernel);
    }
  }
}

bool Placement::is_integer_already(const Value& value) const {
  const Kernel* maker = kernel_of(value.producer);
  if (maker && maker->is_int8() && !maker->writes_floats()) return true;
  return std::ranges::any_of(value.uses, [&](const Use& use) {
    return reads_integers(use) && kernel_of(use.node)->role == Role::weighted;
  });
}

void Placement::decide_followers(const Requests& requests) {
  const auto is_free = [&](const Kernel& kernel) {
    return (kernel.role == Role::rescaling || kernel.role == Role::moving) && !requests.contains(kernel.id());
  };
  for (Kernel& kernel : kernels_) {
    // Integers that are there already need no scaling as it runs.
    if (kernel.is_dynamic && is_made_in_integers(*kernel.node->inputs[0]) && !needs_float_result(kernel)) {
      kernel.is_dynamic = false;
      if (kernel.reason == has_dynamic_kernel) kernel.reason = has_kernel;
    }
    if (!is_free(kernel)) continue;
    const Values inputs = kernel.inputs();
    const auto in_float =
        std::ranges::find_if(inputs, [&](const Value* input) { return !is_integer_already(*input); });
    if (in_float != inputs.end()) {
      kernel.reason = fmt::format("{}'{}'", float_input, (*in_float)->name);
    } else if (kernel.role == Role::rescaling && kernel.outputs()[0]->is_output()) {
      kernel.reason = makes_output;
    } else {
      set(kernel, Precision::int8, between_kernels);
    }
  }
  for (Kernel& kernel : kernels_ | std::views::reverse) {
    const auto goes_on_in_integers = [&](const Value* output) {
      return output && std::ranges::any_of(output->uses, std::bind_front(&Placement::reads_integers, this));
    };
    if (is_free(kernel) && kernel.is_int8() && std::ranges::none_of(kernel.outputs(), goes_on_in_integers)) {
      set(kernel, Precision::floating, no_integer_reader);
    }
  }
}

bool Placement::comes_from_integers(const Value& value) const {
  const Kernel* maker = kernel_of(value.producer);
  return maker &&
         (maker->is_int8() || (maker->role == Role::passing && comes_from_integers(*maker->node->inputs[0])));
}

bool Placement::goes_to_integers(const Value& value) const {
  std::unordered_set<const Value*> seen{&value};
  for (Values pending{&value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    for (const Use& use : next->uses) {
      if (reads_integers(use)) return true;
      const Kernel* reader = kernel_of(use.node);
      if (reader && reader->role == Role::passing && seen.insert(use.node->output()).second)
        pending.push_back(use.node->output());
    }
  }
  return false;
}

void Placement::decide_fused(const Requests& requests) {
  // Of two convolutions before an Add, the one at the end of the longer branch takes it in.
  std::unordered_map<const Node*, size_t> depths{{nullptr, 0}};
  for (const Node& node : model_->graph().nodes) {
    size_t depth = 0;
    for (const Value* input : node.inputs) depth = std::max(depth, input ? depths[input->producer] : 0);
    depths[&node] = depth + (node.is("Conv") ? 1 : 0);
  }
  const auto rank_as_main = [&](const Value* input) {
    const Kernel* maker = kernel_of(input->producer);
    const bool fits = maker && maker->is_int8() && input->producer->is("Conv") && input->uses.size() == 1;
    return fits ? depths[input->producer] : 0;
  };
  const auto is_free = [&](const Kernel& kernel) {
    return (kernel.role == Role::residual || kernel.role == Role::averaging) &&
           !requests.contains(kernel.id());
  };
  for (Kernel& kernel : kernels_) {
    const Values& inputs = kernel.node->inputs;
    if (kernel.role == Role::residual)
      kernel.operand = rank_as_main(inputs[0]) >= rank_as_main(inputs[1]) ? 1 : 0;
    if (!is_free(kernel)) continue;
    const bool follows = kernel.role == Role::residual ? rank_as_main(inputs[1 - kernel.operand]) > 0
                                                       : comes_from_integers(*inputs[0]);
    set(kernel, follows ? Precision::int8 : Precision::floating,
        follows ? between_kernels : no_integer_maker);
  }
  for (Kernel& kernel : kernels_ | std::views::reverse) {
    if (is_free(kernel) && kernel.is_int8() && !goes_to_integers(*kernel.outputs()[0]))
      set(kernel, Precision::floating, no_integer_reader);
  }
}

bool Placement::reads_integers(const Use& use) const {
  const Kernel* kernel = kernel_of(use.node);
  return kernel && kernel->has_integer_input() && kernel->node == use.node &&
         (use.operand == kernel->operand || kernel->role == Role::rescaling);
}

bool Placement::is_made_in_integers(const Value& value) const {
  const Kernel* maker = kernel_of(value.producer);
  if (!maker || !maker->is_int8() || maker->is_dynamic || std::ranges::count(maker->outputs(), &value) == 0)
    return false;
  return !maker->float_result ||
         (!value.is_output() &&
          std::ranges::all_of(value.uses, std::bind_front(&Placement::reads_integers, this)));
}

Values Placement::quantized_tensors() const {
  Values tensors;
  std::unordered_set<const Value*> listed;
  for (const Kernel& kernel : kernels_) {
    if (!kernel.has_integer_input()) continue;
    for (const Value* input : kernel.inputs()) {
      if (listed.insert(input).second) tensors.push_back(input);
    }
    for (const Value* output : kernel.outputs()) {
      if (output && is_made_in_integers(*output) && listed.insert(output).second) tensors.push_back(output);
    }
  }
  return tensors;
}

Values Placement::dynamic_inputs() const {
  Values tensors;
  std::unordered_set<const Value*> listed;
  for (const Kernel& kernel : kernels_) {
    if (kernel.is_dynamic && listed.insert(kernel.node->inputs[0]).second)
      tensors.push_back(kernel.node->inputs[0]);
  }
  return tensors;
}

// A compiler moves the Q after a Concat into its parts, so a part with another scale would be quantized
// twice.
const Value* Placement::last_quantized_whole(const Value& part) const {
  for (const Use& use : part.uses) {
    const Kernel* reader = kernel_of(use.node);
    if (!reader || reader->role != Role::passing || !use.node->is("Concat")) continue;
    const Value* whole = use.node->output();
    if (const Value* later = last_quantized_whole(*whole)) return later;
    if (std::ranges::any_of(whole->uses, std::bind_front(&Placement::reads_integers, this))) return whole;
  }
  return nullptr;
}

// A part that has other readers, or a range that its kernel dictates, keeps its own and is converted.
const Value* Placement::joined_whole(const Value& part) const {
  const Kernel* reader = part.uses.size() == 1 ? kernel_of(part.uses[0].node) : nullptr;
  if (!reader || !reader->joins_scales || !reader->is_int8() || !is_made_in_integers(part) ||
      is_any(*part.producer, {"Sigmoid", "HardSigmoid", "Tanh", "Clip"}))
    return nullptr;
  return reader->outputs()[0];
}

const Value& Placement::range_source(const Value& value) const {
  if (const Value* whole = last_quantized_whole(value)) return *whole;
  const Value* source = &value;
  for (const Kernel* maker = nullptr;
       (maker = kernel_of(source->producer)) && maker->is_int8() && maker->role == Role::moving;) {
    source = maker->node->inputs[0];
  }
  const Value* whole = joined_whole(*source);
  return whole ? range_source(*whole) : *source;
}

Values Placement::tensors_to_calibrate() const {
  Values tensors = quantized_tensors();
  std::erase_if(tensors, [&](const Value* tensor) { return &range_source(*tensor) != tensor; });
  return tensors;
}

std::vector<Decision> Placement::decisions() const {
  std::vector<Decision> decisions;
  for (const Kernel& kernel : kernels_) {
    if (kernel.role == Role::passing) continue;
    const Node& node = *kernel.node;
    decisions.push_back(
        {node.name, node.op, node.group ? node.group->name : "", kernel.precision, kernel.reason});
  }
  return decisions;
}

std::optional<Precision> automatic_precision(std::string_view reason) {
  if (reason == has_kernel || reason == has_dynamic_kernel || reason == between_kernels)
    return Precision::int8;
  if (reason == unlike_channels || reason == makes_output || reason == no_integer_reader ||
      reason == no_integer_maker || reason.starts_with(float_input)) {
    return Precision::floating;
  }
  return std::nullopt;
}

Requests skip_requests(const Model& model, const std::vector<Kernel>& kernels,
                       const std::vector<std::string>& globs) {
  Requests requests;
  for (const std::string& glob : globs) {
    if (std::ranges::none_of(all_nodes(model.graph()),
                             [&](const Node* node) { return is_named(*node, glob); })) {
      fail("--skip '{}' matches no layer's name or type; the layers are named like: {}", glob,
           fmt::join(kernels | std::views::take(3) | std::views::transform(&Kernel::id), ", "));
    }
    for (const Kernel& kernel : kernels) {
      const auto names_part = [&](const Node* part) { return part && is_named(*part, glob, false); };
      if (is_named(*kernel.node, glob) || names_part(kernel.bias_add) || names_part(kernel.clamp))
        requests[kernel.id()] = {Precision::floating, fmt::format("skipped by '{}'", glob)};
    }
  }
  return requests;
}

}  // namespace planish
