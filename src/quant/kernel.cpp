#include "quant/kernel.h"

namespace planish {

const Capture kernel_main{"main"};
const Capture kernel_bias{"bias"};

Values Kernel::inputs() const {
  if (role != Role::rescaling) return {node->inputs[operand]};
  Values values = node->inputs;
  std::erase_if(values, [](const Value* value) { return value->constant() != nullptr; });
  return values;
}

int64_t Kernel::channel_axis() const {
  return node->is("Conv") || node->get<int64_t>("transB", 0) != 0 ? 0 : 1;
}

int64_t Kernel::input_channel_count() const {
  return weights().shape()[1 - channel_axis()] * node->get<int64_t>("group", 1);
}

bool Kernel::is_depthwise() const {
  return node->is("Conv") && weights().shape()[1] == 1 && node->get<int64_t>("group", 1) == channel_count();
}

const Value* Kernel::bias_value() const {
  if (!bias_add) return node->input(2);
  return bias_add->inputs[bias_add->inputs[0] == node->output() ? 1 : 0];
}

std::vector<float> Kernel::bias() const {
  std::vector<float> values(channel_count());
  if (const Value* value = bias_value())
    std::ranges::copy(value->constant()->values<float>(), values.begin());
  return values;
}

std::vector<Kernel> find_kernels(const Model& model, const std::vector<KernelRule>& rules, Engine& engine) {
  Patterns patterns;
  for (const KernelRule& rule : rules) patterns.push_back(rule.pattern);
  std::vector<Kernel> kernels;
  for (const Match& match : engine.claim(model, Phase::quantize, patterns)) {
    const KernelRule& rule = rules[&match.pattern() - patterns.data()];
    Kernel kernel{rule.role, rule.float_result, &match.node(kernel_main)};
    kernel.doubt = rule.doubt;
    kernel.can_be_dynamic = rule.dynamic_from.has_value();
    kernel.joins_scales = rule.joins_scales;
    kernel.is_minor = rule.is_minor;
    kernel.adjustable = !kernel.node->is("ConvTranspose");
    if (match.has(kernel_bias)) kernel.bias_add = &match.node(kernel_bias);
    if (&match.root() != kernel.node && &match.root() != kernel.bias_add) kernel.clamp = &match.root();
    if (rule.role == Role::floating) kernel.reason = match.finding<std::string>();
    if (kernel.node->graph->parent) {
      if (rule.role != Role::weighted && rule.role != Role::floating) continue;
      kernel.role = Role::floating;
      kernel.reason = fmt::format("it is inside {} node '{}', which calibration may never enter",
                                  kernel.node->graph->parent->op, kernel.node->graph->parent->name);
    }
    kernels.push_back(std::move(kernel));
  }
  return kernels;
}

}  // namespace planish
