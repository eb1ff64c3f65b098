#include "recovery/equalize.h"

#include "base/parallel.h"
#include "data/subset.h"
#include "recovery/matrix.h"

namespace planish {
namespace {

using Eigen::Index;

// Of a class's tensors, on each half of the samples.
using Halves = std::array<std::span<const ChannelStatistics>, 2>;

// A tensor of the class, by channel.
struct Activation {
  const Member* member;
  Array low;
  Array high;
  Array variance;
  bool saturates = false;
  /// The same extremes on each half of the samples.
  std::array<Array, 2> half_lows;
  std::array<Array, 2> half_highs;

  Range range(const Array& scales) const {
    const Array own = scales(member->scales);
    return {std::min((low / own).minCoeff(), 0.0F), std::max((high / own).maxCoeff(), 0.0F)};
  }
};

// A layer that reads the class.
struct Consumer {
  const Activation* input;
  /// For each output channel, the largest weight on each input channel of its group.
  Matrix reach;
  Index groups = 1;
  /// Weights for each pair of channels.
  float taps = 1;
  /// The steps from zero to the largest weight; 0 if the weights stay in float.
  float steps = 0;
  /// For each input channel, the output power that a unit of power on it makes, as a share of the layer's
  /// own.
  Array gain;
  float signal = 0;
};

Consumer consumer_of(const Kernel& kernel, const Activation& input, const Arithmetic& arithmetic) {
  const Matrix weights = weight_matrix(kernel);
  Consumer consumer{&input};
  consumer.groups = kernel.node->get<int64_t>("group", 1);
  const Index channels = input.low.size() / consumer.groups;
  const Index taps = weights.cols() / channels;
  consumer.taps = static_cast<float>(taps);
  consumer.steps = kernel.is_int8() ? static_cast<float>(weight_limit(kernel, arithmetic)) : 0;
  consumer.reach.resize(weights.rows(), channels);
  consumer.gain = Array::Zero(input.low.size());
  for (Index row = 0; row < weights.rows(); ++row) {
    const Eigen::Map<const Matrix> filter(weights.row(row).data(), channels, taps);
    consumer.reach.row(row) = filter.cwiseAbs().rowwise().maxCoeff().transpose();
    consumer.gain.segment(row / (weights.rows() / consumer.groups) * channels, channels) +=
        filter.rowwise().squaredNorm().array();
  }
  consumer.signal = std::max((consumer.gain * input.variance).sum(), 1e-30F);
  consumer.gain /= consumer.signal;
  return consumer;
}

// Predicts the rounding noise in the outputs of a class's readers, as a share of their power.
class NoiseModel {
 public:
  NoiseModel(const ScaleClass& group, const Halves& statistics, const Placement& placement,
             const Scheme& scheme, const Arithmetic& arithmetic)
      : per_channel_(scheme.weights.per_channel), gain_(Array::Zero(static_cast<Index>(group.scale_count))) {
    activations_.reserve(group.members.size());
    for (const Member& member : group.members) {
      const std::array seen{&statistics[0][activations_.size()], &statistics[1][activations_.size()]};
      const Range telling = telling_range(placement, *member.tensor);
      const auto told = [&](const std::vector<float>& ends) -> Array {
        return to_array(ends).max(telling.low).min(telling.high);
      };
      const std::array lows{told(seen[0]->low), told(seen[1]->low)};
      const std::array highs{told(seen[0]->high), told(seen[1]->high)};
      const Activation& activation =
          activations_.emplace_back(&member, lows[0].min(lows[1]), highs[0].max(highs[1]),
                                    (to_array(seen[0]->variance) + to_array(seen[1]->variance)) / 2,
                                    std::isfinite(telling.low), lows, highs);
      for (size_t use = 0; use < member.readers.size(); ++use) {
        if (member.readers[use] == Reader::weights) {
          const Kernel& kernel = *placement.kernel_of(member.tensor->uses[use].node);
          gain_(member.scales) += consumers_.emplace_back(consumer_of(kernel, activation, arithmetic)).gain;
        } else if (member.readers[use] == Reader::restored) {
          gain_(member.scales) += 1 / std::max(activation.variance.sum(), 1e-30F);
        }
      }
    }
  }

  const std::vector<Activation>& activations() const { return activations_; }

  /// Centres each channel of a class of one tensor, and returns by how much.
  std::vector<float> centre() {
    Activation& only = activations_[0];
    const Array middle = (only.low + only.high) / 2;
    for (Array* ends : {&only.low, &only.high, &only.half_lows[0], &only.half_lows[1], &only.half_highs[0],
                        &only.half_highs[1]})
      *ends -= middle;
    return {middle.begin(), middle.end()};
  }

  float noise(const Array& scales) const {
    float steps_squared = 0;
    for (const Activation& activation : activations_) {
      const Range range = activation.range(scales);
      const float step = (range.high - range.low) / 255;
      steps_squared += step * step * (scales.square() * gain_)(activation.member->scales).sum();
    }
    // Compensated rounding removes most of the error that weights would add.
    constexpr float uncompensated_share = 0.3F;
    for (const Consumer& consumer : consumers_)
      steps_squared += uncompensated_share * weight_steps_squared(consumer, scales);
    return steps_squared / 12;
  }

  /// How much of its tensors' range each channel takes, at most 1: on one half of the samples, or on all.
  Array activation_reach(std::optional<size_t> half) const {
    Array reach = Array::Zero(gain_.size());
    for (const Activation& activation : activations_) {
      const Array own = half ? activation.half_highs.at(*half).max(-activation.half_lows.at(*half)).eval()
                             : activation.high.max(-activation.low).eval();
      reach(activation.member->scales) =
          reach(activation.member->scales).max(own / std::max(own.maxCoeff(), 1e-30F)).eval();
    }
    return reach;
  }

  /// The same for the weights that read each channel.
  Array weight_reach() const {
    const Array reach = gain_.sqrt();
    return reach / std::max(reach.maxCoeff(), 1e-30F);
  }

 private:
  float weight_steps_squared(const Consumer& consumer, const Array& scales) const {
    if (consumer.steps == 0) return 0;
    const Array own = scales(consumer.input->member->scales);
    const Array power = consumer.input->variance / own.square();
    const Index channels = consumer.reach.cols();
    const Index rows = consumer.reach.rows() / consumer.groups;
    Array largest(consumer.reach.rows());
    Array input_power(consumer.reach.rows());
    for (Index group = 0; group < consumer.groups; ++group) {
      const auto part = own.segment(group * channels, channels).transpose();
      for (Index row = group * rows; row < (group + 1) * rows; ++row)
        largest[row] = (consumer.reach.row(row).array() * part).maxCoeff();
      input_power.segment(group * rows, rows) = power.segment(group * channels, channels).sum();
    }
    if (!per_channel_) largest = largest.maxCoeff();
    return ((largest / consumer.steps).square() * input_power).sum() * consumer.taps / consumer.signal;
  }

  bool per_channel_;
  Array gain_;
  std::vector<Activation> activations_;
  std::vector<Consumer> consumers_;
};

// scale = activations^strength / weights^(1 - strength) is SmoothQuant, and at one half cross-layer
// equalization.
struct Formula {
  float strength;
  float counterweight;
  /// A channel that these samples hardly woke may wake on others, so it keeps this much room to.
  float least_reach;

  Array scales(const Array& activations, const Array& weights, bool exact_in_8_bits) const {
    Array scales = activations.max(least_reach).pow(strength) / weights.max(1.0F / 128).pow(counterweight);
    scales /= scales.maxCoeff();
    return exact_in_8_bits ? ((scales * 255).ceil() / 255).eval() : scales;
  }
};

std::vector<Formula> formulas() {
  std::vector<Formula> all;
  for (const float strength : {0.25F, 0.5F, 0.65F, 0.8F, 0.9F}) {
    for (const float counterweight : {0.0F, 1 - strength}) {
      for (const float least_reach : {1.0F / 128, 1.0F / 16, 1.0F / 4})
        all.push_back({strength, counterweight, least_reach});
    }
  }
  return all;
}

std::optional<Scaling> choose_scaling(const ScaleClass& group, const Halves& statistics,
                                      const Placement& placement, const Scheme& scheme,
                                      const Arithmetic& arithmetic) {
  NoiseModel model(group, statistics, placement, scheme, arithmetic);
  const float before = model.noise(Array::Ones(static_cast<Index>(group.scale_count)));
  Scaling scaling{group};
  const auto has_bias = [&](const Use& use) {
    return placement.kernel_of(use.node)->bias_value() != nullptr;
  };
  if (group.has(Source::norm) && std::ranges::all_of(group.members[0].tensor->uses, has_bias))
    scaling.shifts = model.centre();

  // An added operator has to earn its time; noise under this is lost among that of the other layers.
  constexpr float least_saving = 5e-5F;
  const bool adds_operators =
      group.has(Source::inserted) || group.has(Reader::restored) || group.has(Reader::gate);
  float least = adds_operators ? std::min(before / 1.5F, before - least_saving) : before / 1.05F;
  const Array weights = model.weight_reach();
  const std::array halves{model.activation_reach(0), model.activation_reach(1)};
  const bool exact = group.has(Reader::gate);
  for (const Formula& formula : formulas()) {
    // Scales from either half have to suit all the samples, which shows how channels overshoot on new ones.
    const auto noise_from = [&](const Array& half) {
      return model.noise(formula.scales(half, weights, exact));
    };
    if (const float noise = (noise_from(halves[0]) + noise_from(halves[1])) / 2; noise < least) {
      least = noise;
      const Array scales = formula.scales(model.activation_reach(std::nullopt), weights, exact);
      scaling.scales.assign(scales.begin(), scales.end());
    }
  }
  if (scaling.scales.empty()) return std::nullopt;
  for (const Activation& activation : model.activations()) {
    if (activation.saturates)
      scaling.limits[activation.member->tensor->name] = {activation.range(to_array(scaling.scales)).low,
                                                         INFINITY};
  }
  return scaling;
}

}  // namespace

bool Scaling::smooths() const { return group.has(Source::norm) || group.has(Source::inserted); }

std::vector<Scaling> choose_scalings(const Runtime& runtime, const Placement& placement, const Dataset& data,
                                     const Scheme& scheme, const Arithmetic& arithmetic, Progress& progress) {
  const std::vector<ScaleClass> classes = find_scale_classes(placement);
  std::vector<ChannelView> views;
  std::vector<size_t> first_views;
  for (const ScaleClass& group : classes) {
    first_views.push_back(views.size());
    for (const Member& member : group.members)
      views.push_back({member.tensor, group.channels_last, member.scales.size()});
  }
  const auto measure_half = [&](size_t first) {
    std::vector<size_t> feeds;
    for (size_t feed = first; feed < data.size(); feed += 2) feeds.push_back(feed);
    return measure_channels(runtime, placement.model(), views, Subset(data, feeds), progress);
  };
  const std::array statistics{measure_half(0), measure_half(1)};

  std::vector<std::optional<Scaling>> chosen(classes.size());
  parallel_for(classes.size(), [&](size_t index, size_t /*worker*/) {
    const Halves own{std::span(statistics[0]).subspan(first_views[index]),
                     std::span(statistics[1]).subspan(first_views[index])};
    chosen[index] = choose_scaling(classes[index], own, placement, scheme, arithmetic);
  });
  std::vector<Scaling> scalings;
  for (auto& scaling : chosen) {
    if (scaling) scalings.push_back(std::move(*scaling));
  }
  return scalings;
}

}  // namespace planish
