#pragma once

#include "quant/parameters.h"

namespace planish {

/// The placement's model with QuantizeLinear and DequantizeLinear nodes around its INT8 kernels, and their
/// weights as integers. Nodes keep their names, and a quantized tensor's name stays on the form that its
/// readers get.
Model insert_qdq(const Placement& placement, const Parameters& parameters, const Arithmetic& arithmetic);

}  // namespace planish
