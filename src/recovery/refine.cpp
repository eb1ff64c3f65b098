#include "recovery/refine.h"

#include <utility>

#include "base/installation.h"
#include "base/parallel.h"
#include "graph/fingerprint.h"
#include "quant/observe.h"
#include "quant/qdq.h"
#include "recovery/fit_cache.h"
#include "recovery/replay.h"

namespace planish {
namespace {

// The most bytes that the quantized tensors of one sample take at once, as floats and as codes.
size_t peak_bytes(const Runtime& runtime, const Placement& placement, const Dataset& data) {
  Values tensors = placement.quantized_tensors();
  const Values dynamic = placement.dynamic_inputs();
  tensors.insert(tensors.end(), dynamic.begin(), dynamic.end());
  std::unordered_map<const Value*, size_t> sizes;
  const auto counts = element_counts(runtime, placement.model(), tensors, data);
  for (size_t index = 0; index < tensors.size(); ++index)
    sizes[tensors[index]] = counts[index] * (sizeof(float) + 1);

  std::unordered_map<const Value*, size_t> uses_seen;
  size_t live = 0;
  size_t peak = 1;
  for (const Value* input : placement.model().graph().inputs) live += sizes[input];
  for (const Node& node : placement.model().graph().nodes) {
    for (const Value* output : node.outputs) live += sizes[output];
    peak = std::max(peak, live);
    for (const Value* input : node.inputs) {
      if (input && ++uses_seen[input] == input->uses.size()) live -= sizes[input];
    }
  }
  return peak;
}

// Keeps the share of each part, and at least one sample of each.
Split thinned(const Split& split, size_t most) {
  const size_t total = split.fit.size() + split.check.size();
  const auto thin = [&](const std::vector<size_t>& samples) {
    const size_t count = std::clamp<size_t>(samples.size() * most / total, 1, samples.size());
    std::vector<size_t> kept(count);
    for (size_t index = 0; index < count; ++index) kept[index] = samples[index * samples.size() / count];
    return kept;
  };
  return {thin(split.fit), thin(split.check)};
}

bool can_choose_clipping(const Placement& placement, const Value& tensor, const Arithmetic& arithmetic) {
  const bool fixed = tensor.producer && (is_gate(*tensor.producer) || tensor.producer->is("Clip") ||
                                         (arithmetic.fixes_output_scales && tensor.producer->is("Tanh")));
  const Kernel* maker = placement.kernel_of(tensor.producer);
  const bool shared =
      maker && (maker->role == Role::passing || maker->joins_scales) && tensor.producer->is("Concat");
  return !fixed && !shared && tensor.uses.size() == 1 && !tensor.is_output() &&
         &placement.range_source(tensor) == &tensor;
}

// The fit takes a step of its input for the size of what it cannot know.
Encoding typical_row_encoding(const Kernel& kernel, const Tensor& input) {
  const int64_t width = kernel.node->is("Conv") ? input.size() : kernel.input_channel_count();
  const auto values = input.values<float>();
  double reach = 0;
  for (size_t first = 0; first < values.size(); first += width) {
    const auto [low, high] = std::ranges::minmax(values.subspan(first, width));
    reach += (high - low) * static_cast<double>(width) / static_cast<double>(values.size());
  }
  return Encoding::covering({0, static_cast<float>(reach)});
}

const Node& node_named(const Model& model, const std::string& name) {
  return *std::ranges::find(model.graph().nodes, name, &Node::name);
}

Digest cache_key(const Placement& placement, const Parameters& parameters, const Dataset& data,
                 const RefineOptions& options) {
  const FitOptions& fit = options.fit;
  Hasher key;
  key.add(version()).add(data.fingerprint()).add(static_cast<int64_t>(options.memory_bytes));
  key.add(Fingerprints(placement.model()).of_model())
      .add(Fingerprints(insert_qdq(placement, parameters, fit.arithmetic)).of_model());
  for (const bool flag :
       {options.clipping, fit.rounding, fit.bias, fit.weights.per_channel, fit.weights.symmetric})
    key.add(int64_t{flag});
  return key.digest();
}

}  // namespace

std::map<std::string, double> refine(const Runtime& runtime, const Placement& placement,
                                     Parameters& parameters, const Dataset& data, const Split& split,
                                     const RefineOptions& options, Progress& progress) {
  std::vector<const Kernel*> layers = placement.int8_layers();
  std::erase_if(layers, [](const Kernel* layer) { return !layer->adjustable; });
  progress.begin("Fitting layers", layers.size());
  std::map<std::string, double> ratios;
  const auto adopt = [&](const Kernel& kernel, const FittedLayer& layer) {
    if (!kernel.is_dynamic) parameters.activations.at(kernel.node->inputs[0]->name) = layer.input;
    parameters.weights.at(kernel.id()) = layer.fit.weights;
    ratios[kernel.id()] = layer.fit.snr_db;
    progress.advance();
  };
  FitCache cache(options.cache, options.cache ? cache_key(placement, parameters, data, options) : Digest{},
                 layers);
  for (size_t index = 0; index < cache.known().size(); ++index) adopt(*layers[index], cache.known()[index]);
  layers.erase(layers.begin(), layers.begin() + std::ssize(cache.known()));
  if (layers.empty()) return ratios;

  const Split kept = thinned(split, options.memory_bytes / peak_bytes(runtime, placement, data));
  std::vector<size_t> samples = kept.fit;
  samples.insert(samples.end(), kept.check.begin(), kept.check.end());
  Split positions;
  for (size_t position = 0; position < samples.size(); ++position) {
    (position < kept.fit.size() ? positions.fit : positions.check).push_back(position);
  }
  std::vector<Feed> feeds(samples.size());
  parallel_for(samples.size(),
               [&](size_t position, size_t /*worker*/) { feeds[position] = data.feed(samples[position]); });
  const auto inputs = placement.model().signature().inputs;
  Replay in_float(runtime, inputs, feeds);
  Replay quantized(runtime, inputs, std::exchange(feeds, {}));

  for (const Kernel* kernel : layers) {
    const Value& input = *kernel->node->inputs[0];
    const std::vector<Tensor> floats = in_float.compute(placement.model(), input);
    if (options.clipping && !kernel->is_dynamic &&
        can_choose_clipping(placement, input, options.fit.arithmetic)) {
      Encoding& encoding = parameters.activations.at(input.name);
      const Encoding before = std::exchange(encoding, fit_clipping(*kernel, floats, positions, encoding));
      // The bias has to fit its 32 bits on the new scale.
      if (encoding != before)
        parameters.weights.at(kernel->id()) = round_to_nearest(
            *kernel, kernel->weights(),
            choose_grid(*kernel, kernel->weights(), encoding, options.fit.weights, options.fit.arithmetic));
    }
    const Model model = insert_qdq(placement, parameters, options.fit.arithmetic, Purpose::simulation);
    const Value& read = *node_named(model, kernel->id()).inputs[0];
    const std::vector<Tensor> codes =
        quantized.compute(model, kernel->is_dynamic ? read : *read.producer->inputs[0]);
    const Encoding encoding =
        kernel->is_dynamic ? typical_row_encoding(*kernel, floats[0]) : parameters.encoding(placement, input);
    const FittedLayer fitted{encoding, fit_weights(*kernel, parameters.weights.at(kernel->id()),
                                                   {floats, codes, encoding, positions}, options.fit)};
    cache.add(fitted);
    adopt(*kernel, fitted);
  }
  return ratios;
}

}  // namespace planish
