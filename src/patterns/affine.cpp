#include "patterns/affine.h"

#include <cmath>

#include "patterns/layers.h"

namespace planish {
namespace {

// Weights seen as [groups, rows, channels in a group, run].
struct Layout {
  int64_t groups = 1;
  int64_t rows = 1;
  int64_t group_channels = 0;
};

Layout layout_of(const Node& core) {
  const Shape& shape = core.constant_input(1)->shape();
  if (core.is("Conv") || core.get<int64_t>("transB", 0) != 0) return {1, 1, shape[0]};
  const auto groups = core.get<int64_t>("group", 1);
  return {groups, shape[0] / groups, shape[1]};
}

template <typename T>
Tensor scaled(const Tensor& weights, const Layout& layout, const std::vector<double>& scale) {
  const Tensor source = weights.cast(dtype_of<T>());
  Tensor result = Tensor::empty(dtype_of<T>(), weights.shape());
  const int64_t run = weights.size() / (layout.groups * layout.rows * layout.group_channels);
  const T* from = source.values<T>().data();
  T* to = result.mutable_values<T>().data();
  for (int64_t row = 0; row < layout.groups * layout.rows; ++row) {
    const double* factors = &scale[row / layout.rows * layout.group_channels];
    for (int64_t channel = 0; channel < layout.group_channels; ++channel) {
      for (int64_t index = 0; index < run; ++index) *to++ = static_cast<T>(*from++ * factors[channel]);
    }
  }
  return result.cast(weights.dtype());
}

bool all_finite(const std::vector<double>& numbers) {
  return std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); });
}

bool all_equal(const std::vector<double>& numbers, double wanted) {
  return std::ranges::count(numbers, wanted) == std::ssize(numbers);
}

}  // namespace

struct WeightedLayer::Folded {
  WeightedLayer layer;
  std::vector<double> scale;
  std::optional<Tensor> bias;
};

WeightedLayer::WeightedLayer(const Node& core, const Value& result) : core_(&core), bias_(core.input(2)) {
  if (const Node* add = result.producer; add != &core) bias_ = add->inputs[add->constant_input(1) ? 1 : 0];
}

std::optional<Verdict> WeightedLayer::obstacle() const {
  for (const Value* parameter : {core_->input(1), bias_}) {
    if (parameter && !parameter->constant()) {
      return Verdict::refuse(Why::not_constant, "'{}' of node '{}' is not a constant", parameter->name,
                             core_->name);
    }
  }
  if (!is_float(weights().dtype())) {
    return Verdict::refuse(Why::unsupported_type, "the weights of node '{}' are {}, not floating-point",
                           core_->name, to_string(weights().dtype()));
  }
  const auto groups = core_->get<int64_t>("group", 1);
  if (weights().size() == 0 || weights().rank() < 2 || groups < 1 || weights().shape()[0] % groups != 0)
    return Verdict::unrelated();
  if (bias_ && !planish::is_per_channel(*bias_->constant(), channels(), 0, bias_->constant()->rank())) {
    return Verdict::refuse(Why::unsupported_attribute,
                           "the bias of node '{}' is {}, not one number a channel", core_->name,
                           to_string(bias_->constant()->shape()));
  }
  return std::nullopt;
}

int64_t WeightedLayer::channels() const {
  const Layout layout = layout_of(*core_);
  return layout.groups * layout.group_channels;
}

bool WeightedLayer::is_per_channel(const Tensor& operand) const {
  if (is_convolution())
    return planish::is_per_channel(operand, channels(), weights().rank() - 2, weights().rank());
  return planish::is_per_channel(operand, channels(), 0, core_->output()->rank().value_or(1));
}

Tensor WeightedLayer::scaled_weights(const std::vector<double>& scale) const {
  return (weights().dtype() == DType::float64 ? scaled<double> : scaled<float>)(weights(), layout_of(*core_),
                                                                                scale);
}

Verdict WeightedLayer::fold(const Affine& affine) const {
  const auto old_bias = bias_ ? bias_->constant()->to_doubles() : std::vector{0.0};
  const double alpha = core_->get<float>("alpha", 1);
  const double beta = core_->get<float>("beta", 1);
  Folded folded{*this};
  std::vector<double> bias;
  for (int64_t channel = 0; channel < channels(); ++channel) {
    const auto at = [&](const std::vector<double>& numbers) {
      return numbers[numbers.size() == 1 ? 0 : channel];
    };
    folded.scale.push_back(alpha * at(affine.scale));
    bias.push_back(beta * at(old_bias) * at(affine.scale) + at(affine.shift));
  }
  const DType dtype = weights().dtype();
  if (bias_ || !all_equal(bias, 0)) folded.bias = Tensor::vector(bias).cast(dtype);
  // Only float16 has so little range that a weight could overflow where the layer's results do not.
  if (!all_finite(folded.scale) || (folded.bias && !all_finite(folded.bias->to_doubles())) ||
      (dtype == DType::float16 && !all_finite(scaled_weights(folded.scale).to_doubles()))) {
    return Verdict::refuse(Why::unsupported_type, "the new parameters of node '{}' would not be finite in {}",
                           core_->name, to_string(dtype));
  }
  return Verdict::accept(std::move(folded));
}

Values WeightedLayer::replace(const Match& match, Rewriter& rewriter) {
  const auto& [layer, scale, new_bias] = match.finding<Folded>();
  const Node& core = *layer.core_;
  Values inputs{core.inputs[0], core.inputs[1]};
  if (!all_equal(scale, 1)) inputs[1] = rewriter.constant(layer.scaled_weights(scale), *inputs[1]);
  Attributes attributes = core.attributes;
  std::erase_if(attributes,
                [](const Attribute& entry) { return entry.name == "alpha" || entry.name == "beta"; });
  if (!new_bias) return {rewriter.redo(core, inputs, attributes)};

  const Value* bias = layer.bias_ ? rewriter.constant(*new_bias, *layer.bias_) : rewriter.constant(*new_bias);
  if (core.is("MatMul")) return {rewriter.op("Add", {rewriter.redo(core, inputs), bias})};
  inputs.push_back(bias);
  return {rewriter.redo(core, inputs, attributes)};
}

}  // namespace planish
