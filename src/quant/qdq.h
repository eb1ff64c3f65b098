#pragma once

#include "quant/parameters.h"

namespace planish {

/// Ends the name of a dynamic layer's weights, which tells it from one whose input is to stay in float.
inline constexpr std::string_view dynamic_weight_mark = "/dynamic_weight";

/// A dynamic layer is delivered with quantized weights and a float input. A simulation spells its rounding
/// out.
enum class Purpose { delivery, simulation };

/// The placement's model with QuantizeLinear and DequantizeLinear nodes around its INT8 kernels, and their
/// weights as integers. Nodes keep their names, and a quantized tensor's name stays on the form that its
/// readers get.
Model insert_qdq(const Placement& placement, const Parameters& parameters, const Arithmetic& arithmetic,
                 Purpose purpose = Purpose::delivery);

}  // namespace planish
