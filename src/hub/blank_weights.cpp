#include "hub/blank_weights.h"

#include <cmath>
#include <random>

#include "base/error.h"
#include "patterns/operands.h"

namespace planish {
namespace {

bool is_read_as(const Value& value, size_t first_operand, std::initializer_list<std::string_view> ops) {
  return std::ranges::any_of(
      value.uses, [&](const Use& use) { return use.operand >= first_operand && is_any(*use.node, ops); });
}

// Floats are positive, as variances and scales have to be, and small enough for sums to stay in range.
std::optional<Tensor> stand_in(const Tensor& real, const Value& value, std::mt19937& random) {
  if (real.size() <= 1 || is_read_as(value, 1, {"Resize", "Upsample", "OneHot"})) return std::nullopt;
  const bool is_quantized = is_read_as(
      value, 0, {"DequantizeLinear", "QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger"});
  const bool may_be_indices = real.dtype() == DType::int64 || (real.dtype() == DType::int32 && !is_quantized);
  if (may_be_indices || real.dtype() == DType::boolean) return std::nullopt;
  if (real.dtype() == DType::string)
    return Tensor::strings(real.shape(), std::vector<std::string>(real.size()));
  const bool are_codes = is_integer(real.dtype());
  // Zero points are lists.
  if (!is_numeric(real.dtype()) || (are_codes && real.rank() == 1))
    return Tensor::zeros(real.dtype(), real.shape());
  const auto fan_in = static_cast<float>(real.size()) / static_cast<float>(real.shape()[0]);
  std::uniform_real_distribution<float> spread(0.5F, are_codes ? 60.0F : 1.5F);
  std::vector<float> numbers(real.size());
  for (float& number : numbers) number = spread(random) / (are_codes ? 1 : fan_in);
  return Tensor::from(real.shape(), numbers).cast(real.dtype());
}

// Where there is no telling weights from settings, nothing is sent.
void require_only_plain_weights(const Model& model) {
  const auto refuse = [](std::string_view place) {
    fail("cannot hold back the weights in {}; send the model with its weights, or export it in another form",
         place);
  };
  for (const Graph* graph : all_graphs(model.graph())) {
    for (const Value& value : graph->values) {
      if (!value.producer && !value.initializer && !value.is_input)
        refuse(fmt::format("the sparse tensor '{}'", value.name));
    }
  }
  for (const Node* node : all_nodes(model.graph())) {
    for (const Attribute& attribute : node->attributes) {
      const auto* tensor = std::get_if<Tensor>(&attribute.data);
      const bool may_be_weights = std::holds_alternative<std::monostate>(attribute.data) ||
                                  (tensor && tensor->size() > 1 && !node->is("Constant")) ||
                                  (std::holds_alternative<std::vector<float>>(attribute.data) &&
                                   (node->is("Constant") || !node->domain.empty()));
      if (may_be_weights)
        refuse(fmt::format("the attribute '{}' of {} node '{}'", attribute.name, node->op, node->name));
    }
  }
}

}  // namespace

void replace_weights(Model& model) {
  std::mt19937 random;
  require_only_plain_weights(model);
  model.metadata.clear();
  model.extras.clear();
  for (const Graph* graph : all_graphs(model.graph())) {
    model.edit(*graph).extras.clear();
    for (const Value& value : graph->values) {
      const Node* maker = value.producer && value.producer->is("Constant") ? value.producer : nullptr;
      const Tensor* real = value.initializer ? &*value.initializer
                           : maker           ? maker->find<Tensor>("value")
                                             : nullptr;
      const auto made_up = real ? stand_in(*real, value, random) : std::nullopt;
      if (made_up && maker) model.edit(*maker).attributes = {{"value", *made_up}};
      if (made_up && !maker) model.edit(value).initializer = made_up;
    }
  }
}

}  // namespace planish
