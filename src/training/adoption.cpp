#include "training/adoption.h"

#include <cmath>

#include "graph/shapes.h"
#include "training/trainable.h"

namespace planish {
namespace {

class Adoption {
 public:
  Adoption(Model& trainable, const Model& frozen, const Recipe& recipe, Parameters& parameters)
      : model_(trainable),
        nodes_(nodes_by_name(trainable)),
        frozen_(nodes_by_name(frozen)),
        recipe_(recipe),
        parameters_(parameters) {}

  std::vector<std::string> run() && {
    for (const Kernel& kernel : recipe_.placement.kernels()) {
      if (kernel.role == Role::weighted && kernel.adjustable) adopt_layer(kernel);
    }
    for (const Node& node : recipe_.model->graph().nodes) {
      if (is_added(&node) || !nodes_.contains(node.name)) continue;
      const Node& own = *nodes_.at(node.name);
      if (node.is("LayerNormalization") && node.inputs[1]->name != frozen_.at(node.name)->inputs[1]->name) {
        for (const size_t operand : {1, 2}) store(own, operand, *node.constant_input(operand));
      }
      for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
        if (const Value* input = node.inputs[operand]; input && is_added(input->producer))
          model_.set_input(own, operand, added_again(*input, *own.inputs[operand], own));
      }
    }
    infer_shapes(model_);
    return std::move(changed_);
  }

 private:
  bool is_added(const Node* node) const { return node && !frozen_.contains(node->name); }

  void store(const Value& constant, Tensor tensor) {
    model_.edit(constant).initializer = std::move(tensor);
    changed_.push_back(constant.name);
  }

  void store(const Node& node, size_t operand, Tensor tensor) {
    if (node.input(operand)) return store(*node.inputs[operand], std::move(tensor));
    const Value* added = model_.add_constant(model_.graph(), node.name + "/bias", std::move(tensor));
    model_.edit(*added).is_variable = node.inputs[1]->is_variable;
    model_.set_input(node, operand, added);
  }

  // What rescaling put before a reader. `source` is the tensor that the reader had, which in training may
  // have been through a Dropout.
  const Value* added_again(const Value& result, const Value& source, const Node& reader) {
    const Node& mul = *result.producer;
    const Value*& known = added_[{&result, &source}];
    if (known) return known;
    const Value* input =
        is_added(mul.inputs[0]->producer) ? added_again(*mul.inputs[0], source, reader) : &source;
    const Value* factors = model_.add_constant(model_.graph(), mul.inputs[1]->name, *mul.constant_input(1));
    const bool is_inner = source.producer && source.producer->group == reader.group;
    known = model_
                .emit(model_.graph(), &reader,
                      {.op = "Mul", .name = mul.name, .group = is_inner ? reader.group : nullptr},
                      {input, factors})
                .output();
    if (const auto encoding = parameters_.activations.find(result.name);
        encoding != parameters_.activations.end())
      parameters_.activations[known->name] = encoding->second;
    return known;
  }

  void adopt_layer(const Kernel& kernel) {
    const LayerStorage storage = storage_of(*nodes_.at(kernel.id()), kernel, frozen_);
    const auto fitted = parameters_.weights.find(kernel.id());
    const bool is_fitted = fitted != parameters_.weights.end() && recipe_.layer_snr_db.contains(kernel.id());
    if (!is_fitted && kernel.node->inputs[1]->name == frozen_.at(kernel.id())->inputs[1]->name) return;
    const std::vector<float> bias = is_fitted ? fitted->second.bias : kernel.bias();
    std::vector<double> gains(bias.size(), 1);
    if (storage.norm) {
      gains = adopt_norm(kernel, storage, bias);
    } else if (storage.adder) {
      store(*storage.adder, storage.bias_operand, Tensor::vector(bias));
    }
    store(*storage.weights,
          unfolded(kernel, is_fitted ? decode(kernel, fitted->second) : kernel.weights(), gains, storage));
  }

  // The norm takes the scales of the output and all of the bias, so that its input stays as it was.
  std::vector<double> adopt_norm(const Kernel& kernel, const LayerStorage& storage,
                                 const std::vector<float>& bias) {
    const Node& norm = *storage.norm;
    std::vector<double> scale = norm.constant_input(1)->to_doubles();
    const std::vector<double> mean = norm.constant_input(3)->to_doubles();
    const std::vector<double> variance = norm.constant_input(4)->to_doubles();
    const Tensor* own_bias = storage.adder ? storage.adder->constant_input(storage.bias_operand) : nullptr;
    const auto divisors = recipe_.output_scales.find(kernel.id());
    std::vector<double> gains;
    std::vector<double> shift;
    for (size_t channel = 0; channel < bias.size(); ++channel) {
      if (divisors != recipe_.output_scales.end()) scale[channel] /= divisors->second[channel];
      gains.push_back(scale[channel] / std::sqrt(variance[channel] + norm.get<float>("epsilon", 1e-5F)));
      shift.push_back(bias[channel] -
                      ((own_bias ? own_bias->values<float>()[channel] : 0) - mean[channel]) * gains.back());
    }
    store(norm, 1, Tensor::vector(scale).cast(DType::float32));
    store(norm, 2, Tensor::vector(shift).cast(DType::float32));
    return gains;
  }

  // A channel without gain keeps its weights, for when training gives it some.
  static Tensor unfolded(const Kernel& kernel, const Tensor& folded, const std::vector<double>& gains,
                         const LayerStorage& storage) {
    const Tensor& old = *storage.weights->constant();
    Tensor result = Tensor::empty(DType::float32, old.shape());
    const auto rows = static_cast<size_t>(folded.shape()[0]);
    const size_t columns = folded.size() / rows;
    const auto from = folded.values<float>();
    const auto kept = old.values<float>();
    const auto to = result.mutable_values<float>();
    const bool by_row = kernel.channel_axis() == 0;
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; ++column) {
        const double gain = gains[by_row ? row : column];
        const size_t place = storage.transposed ? column * rows + row : row * columns + column;
        to[place] = gain == 0 ? kept[place] : static_cast<float>(from[row * columns + column] / gain);
      }
    }
    return result;
  }

  Model& model_;
  std::unordered_map<std::string, const Node*> nodes_;
  std::unordered_map<std::string, const Node*> frozen_;
  const Recipe& recipe_;
  Parameters& parameters_;
  std::map<std::pair<const Value*, const Value*>, const Value*> added_;
  std::vector<std::string> changed_;
};

}  // namespace

std::vector<std::string> adopt(Model& trainable, const Model& frozen, const Recipe& recipe,
                               Parameters& parameters) {
  return Adoption(trainable, frozen, recipe, parameters).run();
}

}  // namespace planish
