#include "hub/blank_weights.h"

#include <cmath>
#include <random>

#include "patterns/operands.h"

namespace planish {
namespace {

bool is_read_by(const Value& value, std::initializer_list<std::string_view> ops) {
  return std::ranges::any_of(value.uses, [&](const Use& use) { return is_any(*use.node, ops); });
}

// Positive, as variances and scales have to be, and small enough for sums to stay in range.
std::optional<Tensor> stand_in(const Tensor& real, const Value& value, std::mt19937& random) {
  if (real.size() <= 1 || is_read_by(value, {"Resize", "Upsample", "OneHot"})) return std::nullopt;
  const bool are_codes = is_integer(real.dtype()) &&
                         is_read_by(value, {"DequantizeLinear", "QLinearConv", "QLinearMatMul", "ConvInteger",
                                            "MatMulInteger"}) &&
                         (real.rank() > 1 || real.dtype() == DType::int32);
  if (!is_float(real.dtype()) && !are_codes) {
    const bool is_packed = !is_numeric(real.dtype()) && real.dtype() != DType::string;
    return is_packed || (real.dtype() == DType::uint8 && real.rank() > 1)
               ? std::optional(Tensor::zeros(real.dtype(), real.shape()))
               : std::nullopt;
  }
  const auto fan_in = static_cast<float>(real.size() / real.shape()[0]);
  std::uniform_real_distribution<float> spread(0.5F, are_codes ? 60.0F : 1.5F);
  std::vector<float> numbers(real.size());
  for (float& number : numbers) number = spread(random) / (are_codes ? 1 : fan_in);
  return Tensor::from(real.shape(), numbers).cast(real.dtype());
}

}  // namespace

void replace_weights(Model& model) {
  std::mt19937 random;
  model.metadata.clear();
  for (const Graph* graph : all_graphs(model.graph())) {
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
