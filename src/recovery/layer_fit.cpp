#include "recovery/layer_fit.h"

#include <numeric>

#include "base/parallel.h"
#include "recovery/patches.h"

namespace planish {
namespace {

using Eigen::Index;

constexpr Index chunk = 2048;
constexpr size_t check_patches = 2048;
// A Gram matrix takes the square of this in memory, and the cube in time.
constexpr Index most_compensated_inputs = 8192;

// The weights of a kernel, whose groups each map their own rows of the patches to their own outputs.
struct Layout {
  Index groups;
  Index outputs;
  Index inputs;

  Layout(const Kernel& kernel, const Matrix& weights)
      : groups(kernel.node->get<int64_t>("group", 1)),
        outputs(weights.rows() / groups),
        inputs(weights.cols()) {}

  void for_each_group(const std::function<void(Index)>& body) const {
    parallel_for(groups, [&](size_t group, size_t /*worker*/) { body(static_cast<Index>(group)); });
  }
  Matrix apply(const Matrix& weights, const Matrix& patches) const {
    if (groups == 1) return times(weights, patches);
    Matrix result(weights.rows(), patches.cols());
    for_each_group([&](Index group) {
      result.middleRows(group * outputs, outputs) =
          times(weights.middleRows(group * outputs, outputs), patches.middleRows(group * inputs, inputs));
    });
    return result;
  }
};

// What the fitting samples say about a layer's quantized input q and the error e = weights * (float input -
// q).
struct Moments {
  Index count = 0;
  Vector input_mean;
  Vector error_mean;
  /// For each group, the sums of q q' and of q e', about the means if a bias will take those up.
  std::vector<Matrix> grams;
  std::vector<Matrix> crosses;
};

Moments measure(const Patches& patches, const LayerInputs& inputs, const Matrix& weights,
                const Layout& layout, bool second_order, bool centred) {
  Moments moments{patches.size(), Vector::Zero(layout.groups * layout.inputs), Vector::Zero(weights.rows())};
  if (second_order) {
    moments.grams.assign(layout.groups, Matrix::Zero(layout.inputs, layout.inputs));
    moments.crosses.assign(layout.groups, Matrix::Zero(layout.inputs, layout.outputs));
  }
  // Sums about a point near the mean keep their digits.
  Vector origin = moments.input_mean;
  for (Index first = 0; first < patches.size(); first += chunk) {
    const Index count = std::min(chunk, patches.size() - first);
    Matrix quantized = patches.gather(inputs.codes, inputs.encoding, first, count);
    Matrix difference = patches.gather(inputs.floats, {}, first, count);
    difference -= quantized;
    const Matrix errors = layout.apply(weights, difference);
    if (first == 0 && centred) origin = quantized.rowwise().mean();
    quantized.colwise() -= origin;
    moments.input_mean += quantized.rowwise().sum() / static_cast<float>(patches.size());
    moments.error_mean += errors.rowwise().sum() / static_cast<float>(patches.size());
    if (!second_order) continue;
    layout.for_each_group([&](Index group) {
      const auto own = quantized.middleRows(group * layout.inputs, layout.inputs);
      add_gram(moments.grams[group], own);
      moments.crosses[group] +=
          times_transposed(own, errors.middleRows(group * layout.outputs, layout.outputs));
    });
  }
  for (Index group = 0; second_order && centred && group < layout.groups; ++group) {
    const Vector mean = moments.input_mean.segment(group * layout.inputs, layout.inputs);
    const Vector sum = mean * static_cast<float>(patches.size());
    moments.grams[group].noalias() -= sum * mean.transpose();
    moments.crosses[group].noalias() -=
        sum * moments.error_mean.segment(group * layout.outputs, layout.outputs).transpose();
  }
  moments.input_mean += origin;
  return moments;
}

// One group's Gram matrix, factorized, with its inputs ordered from the weakest to the strongest.
struct Factor {
  std::vector<Index> order;
  Matrix lower;
};

std::optional<Factor> factor_of(Matrix gram, Index count, float step) {
  const Index size = gram.rows();
  Factor factor{std::vector<Index>(size), Matrix(size, size)};
  std::iota(factor.order.begin(), factor.order.end(), 0);
  std::ranges::stable_sort(factor.order, {}, [&](Index index) { return gram(index, index); });
  gram.triangularView<Eigen::StrictlyUpper>() = gram.transpose();
  for (Index row = 0; row < size; ++row) factor.lower.row(row) = gram.row(factor.order[row])(factor.order);
  // The fewer patches there are for each input, the less their correlations are believed. An input that never
  // moved on these samples is taken to move by a step on others.
  const float doubt = 0.002F + 0.2F * static_cast<float>(size) / static_cast<float>(count);
  factor.lower.diagonal() =
      factor.lower.diagonal().array().max(0) * (1 + doubt) + static_cast<float>(count) * step * step / 12;
  if (!factorize(factor.lower)) return std::nullopt;
  return factor;
}

// With H = L L', the output error is the sum over k of (sum over j >= k of L[j,k] * error[j])^2. Going from
// the last input to the first, each rounding can make its own term nearly zero. Rows are inputs and columns
// outputs here.
Matrix round_with_feedback(const Matrix& lower, const Matrix& weights, const Eigen::ArrayXf& scales,
                           const WeightGrid& grid) {
  constexpr Index block = 64;
  const auto zero = static_cast<float>(grid.zero_point);
  const auto limit = static_cast<float>(grid.limit);
  Matrix rounded(weights.rows(), weights.cols());
  Matrix errors(weights.rows(), weights.cols());
  for (Index end = weights.rows(); end > 0; end -= block) {
    const Index first = std::max<Index>(0, end - block);
    const Index later = weights.rows() - end;
    Matrix carried =
        times(Matrix(lower.block(end, first, later, end - first).transpose()), errors.bottomRows(later));
    for (Index row = end; row-- > first;) {
      const auto wanted = weights.row(row).array() + carried.row(row - first).array() / lower(row, row);
      rounded.row(row) =
          (wanted / scales.transpose()).rint().max(-limit - zero).min(limit - zero) * scales.transpose();
      errors.row(row) = weights.row(row) - rounded.row(row);
      carried.topRows(row - first).noalias() +=
          lower.row(row).segment(first, row - first).transpose() * errors.row(row);
    }
  }
  return rounded;
}

class WeightFitter {
 public:
  WeightFitter(const Kernel& kernel, const LayerInputs& inputs, const FitOptions& options)
      : kernel_(kernel),
        inputs_(inputs),
        options_(options),
        weights_(weight_matrix(kernel)),
        layout_(kernel, weights_),
        has_bias_(kernel.bias_value() || !kernel.node->is("MatMul")) {
    const bool second_order = options.rounding && layout_.inputs <= most_compensated_inputs;
    const size_t wanted = layout_.groups > 1 ? 4096 : std::clamp<size_t>(6 * layout_.inputs, 8192, 16384);
    moments_ = measure(Patches(kernel, inputs.floats, inputs.split.fit, wanted), inputs, weights_, layout_,
                       second_order, has_bias_);
    const Patches check(kernel, inputs.floats, inputs.split.check, check_patches);
    check_inputs_ = check.gather(inputs.codes, inputs.encoding, 0, check.size());
    check_outputs_ = layout_.apply(weights_, check.gather(inputs.floats, {}, 0, check.size()));
  }

  LayerFit fit(const QuantizedWeights& start) {
    Candidate best{start, errors_of(start).squaredNorm()};
    const auto consider = [&](QuantizedWeights weights) {
      if (has_bias_) weights.bias = corrected_bias(weights);
      if (const float error = errors_of(weights).squaredNorm(); error < best.error)
        best = {std::move(weights), error};
    };
    if (options_.bias && has_bias_ && moments_.count > 0) consider(with_gain_restored(best.weights));
    if (auto compensated = round_with_compensation()) consider(std::move(*compensated));
    const float signal = (check_outputs_.colwise() - check_outputs_.rowwise().mean()).squaredNorm();
    return {std::move(best.weights), 10 * std::log10((signal + 1e-30) / (best.error + 1e-30))};
  }

 private:
  struct Candidate {
    QuantizedWeights weights;
    float error = 0;
  };

  WeightGrid grid_for(const Tensor& weights) const {
    return choose_grid(kernel_, weights, inputs_.encoding, options_.weights, options_.arithmetic);
  }

  Matrix decoded(const QuantizedWeights& weights) const {
    return weight_matrix(kernel_, decode(kernel_, weights));
  }

  // Noise and clipping weaken the signal a little. Moving only the mean back would then raise the thresholds
  // of the activations that follow, which weakens it further in every layer.
  QuantizedWeights with_gain_restored(QuantizedWeights weights) const {
    constexpr float most_gain = 1.1F;
    const Patches patches(kernel_, inputs_.floats, inputs_.split.fit, 2 * check_patches);
    Matrix wanted = layout_.apply(weights_, patches.gather(inputs_.floats, {}, 0, patches.size()));
    const Matrix found =
        layout_.apply(decoded(weights), patches.gather(inputs_.codes, inputs_.encoding, 0, patches.size()));
    wanted.colwise() -= Vector(wanted.rowwise().mean());
    const Vector power = wanted.rowwise().squaredNorm();
    const Vector kept = wanted.cwiseProduct(found).rowwise().sum();
    for (Index channel = 0; channel < power.size(); ++channel) {
      const float gain = weights.grid.per_channel ? power[channel] / kept[channel] : power.sum() / kept.sum();
      if (gain > 1 / most_gain) weights.grid.scales[channel] *= std::min(gain, most_gain);
    }
    return weights;
  }

  std::vector<float> corrected_bias(const QuantizedWeights& weights) const {
    std::vector<float> bias = kernel_.bias();
    Eigen::Map<Vector> moved(bias.data(), std::ssize(bias));
    moved += layout_.apply(weights_ - decoded(weights), moments_.input_mean).col(0);
    if (options_.bias) moved += moments_.error_mean;
    return bias;
  }

  // On the samples that were not fitted on.
  Matrix errors_of(const QuantizedWeights& weights) const {
    const std::vector<float> bias = kernel_.bias();
    const Vector moved = Eigen::Map<const Vector>(weights.bias.data(), weights_.rows()) -
                         Eigen::Map<const Vector>(bias.data(), weights_.rows());
    return (check_outputs_ - layout_.apply(decoded(weights), check_inputs_)).colwise() - moved;
  }

  // The share of a least-squares change to the weights that holds up on the other samples.
  float trusted_share(const Matrix& change) const {
    Matrix errors = check_outputs_ - layout_.apply(weights_, check_inputs_);
    Matrix effect = layout_.apply(change, check_inputs_);
    if (has_bias_) {
      errors.colwise() -= moments_.error_mean;
      effect.colwise() -= layout_.apply(change, moments_.input_mean).col(0);
    }
    const float share = errors.cwiseProduct(effect).sum() / effect.squaredNorm();
    return share > 0 ? std::min(share, 1.0F) : 0;
  }

  std::optional<QuantizedWeights> round_with_compensation() {
    if (moments_.grams.empty() || moments_.count == 0) return std::nullopt;
    std::vector<std::optional<Factor>> factors(layout_.groups);
    Matrix change = Matrix::Zero(weights_.rows(), weights_.cols());
    const auto rows_of = [&](Index group) { return Eigen::seqN(group * layout_.outputs, layout_.outputs); };
    layout_.for_each_group([&](Index group) {
      const auto& factor = factors[group] =
          factor_of(std::move(moments_.grams[group]), moments_.count, inputs_.encoding.scale);
      if (!factor) return;
      Matrix solved = moments_.crosses[group](factor->order, Eigen::placeholders::all);
      solve(factor->lower, solved);
      change(rows_of(group), factor->order) = solved.transpose();
    });
    Matrix target = weights_ + trusted_share(change) * change;
    if (!target.allFinite()) return std::nullopt;

    const WeightGrid grid = grid_for(weight_tensor(kernel_, target));
    const Eigen::Map<const Eigen::ArrayXf> scales(grid.scales.data(), target.rows());
    layout_.for_each_group([&](Index group) {
      const auto& factor = factors[group];
      if (!factor) return;
      const Matrix ordered = target(rows_of(group), factor->order).transpose();
      target(rows_of(group), factor->order) =
          round_with_feedback(factor->lower, ordered, scales(rows_of(group)), grid).transpose();
    });
    return round_to_nearest(kernel_, weight_tensor(kernel_, target), grid);
  }

  const Kernel& kernel_;
  const LayerInputs& inputs_;
  const FitOptions& options_;
  Matrix weights_;
  Layout layout_;
  bool has_bias_;
  Moments moments_;
  Matrix check_inputs_;
  Matrix check_outputs_;
};

}  // namespace

Encoding fit_clipping(const Kernel& kernel, const std::vector<Tensor>& floats, const Split& split,
                      const Encoding& start) {
  const Matrix weights = weight_matrix(kernel);
  const Layout layout(kernel, weights);
  const auto errors_on = [&](const std::vector<size_t>& samples, const std::vector<Encoding>& encodings) {
    const Patches patches(kernel, floats, samples, check_patches);
    const Matrix exact = patches.gather(floats, {}, 0, patches.size());
    std::vector<float> errors;
    for (const Encoding& encoding : encodings) {
      const auto [low, high] = encoding.range();
      const Matrix difference =
          (exact.array().max(low).min(high) / encoding.scale).rint() * encoding.scale - exact.array();
      errors.push_back(layout.apply(weights, difference).squaredNorm());
    }
    return errors;
  };
  std::vector<Encoding> encodings{start};
  for (const float factor : {0.8F, 1.25F, 1.6F}) {
    Encoding& scaled = encodings.emplace_back(start);
    scaled.scale *= factor;
    // A negative side of a few codes, as SiLU's, is no tail to clip.
    if (start.first == 0 && start.zero_point <= start.last / 16 && factor < 1)
      scaled.zero_point = static_cast<int>(std::ceil(static_cast<float>(start.zero_point) / factor));
  }
  const std::vector<float> errors = errors_on(split.fit, encodings);
  const Encoding best = encodings[std::ranges::min_element(errors) - errors.begin()];
  if (best == start) return start;
  const std::vector<float> checked = errors_on(split.check, {start, best});
  return checked[1] < checked[0] ? best : start;
}

LayerFit fit_weights(const Kernel& kernel, const QuantizedWeights& start, const LayerInputs& inputs,
                     const FitOptions& options) {
  return WeightFitter(kernel, inputs, options).fit(start);
}

}  // namespace planish
