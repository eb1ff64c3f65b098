#include "recovery/rescale.h"

#include "graph/model_copy.h"
#include "graph/shapes.h"
#include "recovery/matrix.h"

namespace planish {
namespace {

Tensor to_tensor(const Array& values) { return Tensor::vector(std::vector(values.begin(), values.end())); }

// Edits a copy of the float model. Its arguments are parts of the original, which the placement refers to.
class Rescaler {
 public:
  explicit Rescaler(const Placement& placement) : placement_(placement), copy_(placement.model()) {}

  void apply(const Scaling& scaling, const Member& member) {
    const Array scales = to_array(scaling.scales)(member.scales);
    const Array shifts =
        scaling.shifts.empty() ? Array(Array::Zero(scales.size())) : to_array(scaling.shifts);
    const Value& tensor = *member.tensor;
    const auto multiplied = [&](const Value* input, const Array& factors, const char* suffix) {
      Shape shape{factors.size()};
      if (!scaling.group.channels_last) shape.resize(*tensor.rank() - 1, 1);
      const Value* constant = model().add_constant(model().graph(), tensor.name + suffix + "/factors",
                                                   to_tensor(factors).reshaped(shape));
      const Node* before = node_after(model(), input->producer);
      return model()
          .emit(model().graph(), before, {.op = "Mul", .name = tensor.name + suffix}, {input, constant})
          .output();
    };

    const Value* divided = &copy_[tensor];
    if (member.source == Source::weights)
      changes_[placement_.kernel_of(tensor.producer)].output_scales = scales;
    if (member.source == Source::norm) rescale_norm(*tensor.producer, scales, shifts);
    if (member.source == Source::inserted) divided = multiplied(divided, scales.inverse(), "/divide");
    const Value* restored = nullptr;
    for (size_t index = 0; index < tensor.uses.size(); ++index) {
      const auto [node, operand] = tensor.uses[index];
      const Reader reader = member.readers[index];
      if (reader == Reader::unchanged) continue;
      if (reader == Reader::weights) {
        Change& change = changes_[placement_.kernel_of(node)];
        change.input_scales = scales;
        change.input_shifts = shifts;
      }
      const Value* read = divided;
      if (reader == Reader::gate) read = multiplied(divided, scales, "/for_gate");
      if (reader == Reader::restored)
        read = restored = restored ? restored : multiplied(divided, scales, "/restore");
      model().set_input(copy_[*node], operand, read);
    }
  }

  Model finish() && {
    for (const Kernel& kernel : placement_.kernels()) {
      if (const auto change = changes_.find(&kernel); change != changes_.end())
        rescale_weights(kernel, change->second);
    }
    model().erase_unused();
    infer_shapes(model());
    return std::move(model());
  }

 private:
  // Each is empty where there is nothing to do.
  struct Change {
    Array input_scales;
    Array input_shifts;
    Array output_scales;
  };

  Model& model() { return copy_.model(); }

  void set_constant(const Node& original, size_t operand, Tensor tensor) {
    const std::string name = fmt::format("{}/rescaled_{}", original.name, operand);
    model().set_input(copy_[original], operand,
                      model().add_constant(model().graph(), name, std::move(tensor)));
  }

  void rescale_norm(const Node& norm, const Array& scales, const Array& shifts) {
    const Array bias =
        norm.input(2) ? to_array(norm.constant_input(2)->values<float>()) : Array(Array::Zero(scales.size()));
    set_constant(norm, 1, to_tensor(to_array(norm.constant_input(1)->values<float>()) / scales));
    set_constant(norm, 2, to_tensor((bias - shifts) / scales));
  }

  void rescale_weights(const Kernel& kernel, const Change& change) {
    Matrix weights = weight_matrix(kernel);
    Array bias = to_array(kernel.bias());
    if (change.input_scales.size() > 0) {
      if (!change.input_shifts.isZero(0)) bias += (weights * change.input_shifts.matrix()).array();
      const auto groups = kernel.node->get<int64_t>("group", 1);
      const Eigen::Index channels = change.input_scales.size() / groups;
      for (Eigen::Index row = 0; row < weights.rows(); ++row) {
        Eigen::Map<Matrix>(weights.row(row).data(), channels, weights.cols() / channels).array().colwise() *=
            change.input_scales.segment(row / (weights.rows() / groups) * channels, channels);
      }
    }
    if (change.output_scales.size() > 0) {
      weights.array().colwise() /= change.output_scales;
      bias /= change.output_scales;
    }
    set_constant(*kernel.node, 1, weight_tensor(kernel, weights));
    if (const Node* add = kernel.bias_add) {
      set_constant(*add, add->inputs[0] == kernel.bias_value() ? 0 : 1, to_tensor(bias));
    } else if (kernel.bias_value()) {
      set_constant(*kernel.node, 2, to_tensor(bias));
    }
  }

  const Placement& placement_;
  ModelCopy copy_;
  std::unordered_map<const Kernel*, Change> changes_;
};

}  // namespace

Model rescale(const Placement& placement, const std::vector<Scaling>& scalings) {
  Rescaler rescaler(placement);
  for (const Scaling& scaling : scalings) {
    for (const Member& member : scaling.group.members) rescaler.apply(scaling, member);
  }
  return std::move(rescaler).finish();
}

}  // namespace planish
