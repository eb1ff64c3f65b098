#include "training/quantization.h"

#include "base/error.h"
#include "base/parallel.h"
#include "deploy/build_record.h"
#include "deploy/referee.h"
#include "graph/fingerprint.h"
#include "quant/qdq.h"
#include "training/adoption.h"

namespace planish {
namespace {

Scales scales_of(const Parameters& parameters) {
  Scales scales{parameters.activations};
  for (const auto& [layer, weights] : parameters.weights) scales.weights[layer] = weights.grid;
  return scales;
}

template <typename Numbers>
const Numbers& required(const std::map<std::string, Numbers>& all, const std::string& name) {
  const auto found = all.find(name);
  if (found == all.end())
    fail("'{}' has no quantizer, so the module has changed since it was quantized; quantize it again", name);
  return found->second;
}

void require_usable(float scale, const std::string& name) {
  if (!(scale > 0 && std::isfinite(scale)))
    fail("the scale of '{}' is {}, so training has diverged", name, scale);
}

}  // namespace

TrainableQuantization::TrainableQuantization(Model trainable, TrainingOptions options,
                                             const Progress& progress)
    : options_(std::move(options)),
      settings_(parse_settings(options_.settings)),
      target_(make_target(options_.target, settings_.processor)),
      arithmetic_(target_.description.arithmetic),
      trainable_(std::move(trainable)) {
  for (const int bits : {options_.activation_bits, options_.weight_bits}) {
    if (bits < 2 || bits > 8)
      fail<UsageError>("{} computes on 8-bit integers, so n_bits must be from 2 to 8, not {}",
                       options_.target, bits);
  }
  fit_to_target(settings_, options_.settings, target_);
  settings_.scheme.activations.bits = options_.activation_bits;
  for (int* limit : {&arithmetic_.weight_limit, &arithmetic_.depthwise_weight_limit})
    *limit = std::min(*limit, (1 << (options_.weight_bits - 1)) - 1);
  lower_trainable(trainable_, target_, progress);
  place(progress);
}

std::vector<Kernel> TrainableQuantization::kernels_of(const Model& model) const {
  Plan unrecorded;
  Engine engine({}, unrecorded);
  std::vector<Kernel> kernels = find_kernels(model, target_.kernels, engine);
  // A module trains with scales that it holds.
  for (Kernel& kernel : kernels) kernel.can_be_dynamic = false;
  const auto layers = nodes_by_name(trainable_);
  const auto frozen = nodes_by_name(frozen_);
  for (Kernel& kernel : kernels) {
    if (kernel.role == Role::weighted)
      kernel.adjustable &= storage_of(*layers.at(kernel.id()), kernel, frozen).is_its_own();
  }
  return kernels;
}

void TrainableQuantization::place(const Progress& progress) {
  frozen_ = freeze(trainable_, progress);
  std::vector<Kernel> kernels = kernels_of(frozen_);
  requests_.clear();
  const Placement unskipped(frozen_, kernels);
  for (const Kernel& kernel : unskipped.kernels()) {
    const bool float_input = options_.float_inputs.contains(kernel.id());
    if (kernel.role != Role::weighted) {
      if (float_input) requests_[kernel.id()] = {Precision::floating, "skipped"};
      continue;
    }
    const bool float_weights = options_.float_weights.contains(kernel.id());
    const auto earlier = options_.precisions.find(kernel.id());
    const bool is_int8 = earlier == options_.precisions.end() ? kernel.is_int8() : earlier->second;
    if (float_input || float_weights) {
      const bool neither = float_input == float_weights || !is_int8;
      requests_[kernel.id()] = {Precision::floating, "skipped",
                                neither       ? Half::none
                                : float_input ? Half::weights
                                              : Half::input};
    } else if (is_int8 != kernel.is_int8()) {
      requests_[kernel.id()] = {is_int8 ? Precision::int8 : Precision::floating, "it was calibrated so"};
    }
  }
  placement_.emplace(frozen_, std::move(kernels), requests_);
}

std::vector<ActivationSite> TrainableQuantization::activation_sites() const {
  std::vector<ActivationSite> sites;
  for (const Value* tensor : placement_->quantized_tensors()) {
    const Value& source = placement_->range_source(*tensor);
    ActivationSite& site = sites.emplace_back(tensor->name, source.name);
    site.fixed = source.producer && (source.producer->is("HardSigmoid") ||
                                     (arithmetic_.fixes_output_scales &&
                                      (source.producer->is("Sigmoid") || source.producer->is("Tanh"))));
    if (placement_->is_made_in_integers(*tensor) && !arithmetic_.quantizes_inputs_only) continue;
    for (const Use& use : tensor->uses) {
      if (placement_->reads_integers(use)) site.readers.emplace_back(use.node->name, use.operand);
    }
  }
  return sites;
}

std::vector<WeightSite> TrainableQuantization::weight_sites() const {
  const auto layers = nodes_by_name(trainable_);
  const auto frozen = nodes_by_name(frozen_);
  std::vector<WeightSite> sites;
  for (const Kernel& kernel : placement_->kernels()) {
    if (kernel.role != Role::weighted) continue;
    const Node* norm = folded_norm(*layers.at(kernel.id()), frozen);
    sites.push_back({kernel.id(), norm ? norm->name : ""});
  }
  return sites;
}

std::map<std::string, bool> TrainableQuantization::precisions() const {
  std::map<std::string, bool> found;
  for (const Kernel& kernel : placement_->kernels()) {
    if (kernel.role == Role::weighted) found[kernel.id()] = kernel.is_int8() || kernel.half != Half::none;
  }
  return found;
}

Scales TrainableQuantization::choose_scales(const StatisticsTable& statistics) const {
  return scales_of(choose_parameters(*placement_, statistics, settings_.scheme, arithmetic_));
}

TrainableQuantization::Recovered TrainableQuantization::recover(const Dataset& data, Progress& progress) {
  Recovered recovered;
  {
    Referee referee(exact_onnxruntime(), frozen_, data, {});
    Workshop workshop{.runtime = exact_onnxruntime(),
                      .model = frozen_,
                      .find_kernels = [&](const Model& model) { return kernels_of(model); },
                      .data = data,
                      .scheme = settings_.scheme,
                      .arithmetic = arithmetic_,
                      .loss =
                          [&](const Model& model, const std::vector<size_t>& feeds) {
                            return referee.typical_loss(model, progress, feeds);
                          },
                      .unscaled = options_.unscaled};
    for (const Node& node : trainable_.graph().nodes) {
      if (node.is("LayerNormalization") && !owns_its_parameters(node)) workshop.unscaled.insert(node.name);
    }
    Recipe recipe = make_recipe(workshop, requests_, settings_.recovery, progress);
    options_.precisions = precisions();
    recovered.changed = adopt(trainable_, frozen_, recipe, recipe.parameters);
    recovered.scales = scales_of(recipe.parameters);
    recovered.methods = recipe.recovery;
  }
  place(progress);
  return recovered;
}

Model TrainableQuantization::build(const Scales& scales) const {
  Parameters parameters;
  for (const Value* tensor : placement_->tensors_to_calibrate()) {
    parameters.activations[tensor->name] = required(scales.activations, tensor->name);
    require_usable(parameters.activations[tensor->name].scale, tensor->name);
  }
  const auto layers = placement_->layers_with_integer_weights();
  for (const Kernel* layer : layers) parameters.weights[layer->id()];
  parallel_for(layers.size(), [&](size_t index, size_t /*worker*/) {
    const Kernel& layer = *layers[index];
    WeightGrid grid = required(scales.weights, layer.id());
    if (!grid.per_channel) grid.scales.resize(layer.channel_count(), grid.scales.at(0));
    if (std::ssize(grid.scales) != layer.channel_count())
      fail("layer '{}' has {} channels and {} scales; quantize the module again", layer.id(),
           layer.channel_count(), grid.scales.size());
    for (const float scale : grid.scales) require_usable(scale, layer.id());
    make_room_for_bias(grid, layer, parameters.input_encoding(*placement_, layer), arithmetic_);
    parameters.weights.at(layer.id()) = round_to_nearest(layer, layer.weights(), std::move(grid));
  });
  Model model = insert_qdq(*placement_, parameters, arithmetic_);
  record_plan(model, {Fingerprints(frozen_).of_model().hex(), options_.target, to_settings(settings_)});
  return model;
}

}  // namespace planish
