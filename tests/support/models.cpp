#include "support/models.h"

#include <fmt/ranges.h>

#include <cmath>

#include "graph/io.h"
#include "graph/normalize.h"

namespace planish {
namespace {

std::string spell(const Tensor& tensor) {
  constexpr int64_t most_shown = 8;
  if (!is_numeric(tensor.dtype()) || tensor.size() > most_shown) {
    return fmt::format("{}{}", to_string(tensor.dtype()), to_string(tensor.shape()));
  }
  const std::string numbers = fmt::format("{:.4g}", fmt::join(tensor.to_doubles(), ", "));
  return std::string(tensor.rank(), '[') + numbers + std::string(tensor.rank(), ']');
}

struct AttributeSpeller {
  std::string operator()(std::monostate /*opaque*/) const { return "?"; }
  std::string operator()(const Tensor& tensor) const { return spell(tensor); }
  std::string operator()(float number) const { return fmt::format("{:.4g}", number); }
  std::string operator()(const auto& data) const { return fmt::format("{}", data); }
};

std::string spell(const Value* value);

std::string spell(const Values& values) {
  std::vector<std::string> parts;
  for (const Value* value : values) parts.push_back(spell(value));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string spell(const Value* value) {
  if (!value) return "_";
  if (value->constant()) return spell(*value->constant());
  const Node* node = value->producer;
  if (!node) return value->name;
  std::vector<std::string> settings;
  for (const Attribute& attribute : node->attributes) {
    settings.push_back(attribute.name + "=" + std::visit(AttributeSpeller{}, attribute.data));
  }
  for (const Subgraph& subgraph : node->subgraphs) {
    settings.push_back(fmt::format("{}={{{}}}", subgraph.attribute, spell(subgraph.graph->outputs)));
  }
  std::ranges::sort(settings);
  const auto index = std::ranges::find(node->outputs, value) - node->outputs.begin();
  return fmt::format("{}{}{}({}){}", node->group ? node->group->name + ":" : "", node->op,
                     settings.empty() ? "" : fmt::format("<{}>", fmt::join(settings, ", ")),
                     spell(node->inputs), index == 0 ? "" : fmt::format(".{}", index));
}

}  // namespace

Model model_from(std::string_view text, int64_t opset) {
  Model model =
      parse_model(fmt::format(R"(<ir_version: 10, opset_import: ["" : {}, "local" : 1]> {})", opset, text));
  uint64_t seed = 0;
  std::erase_if(model.edit(model.graph()).inputs, [&](const Value* input) {
    if (!std::isupper(static_cast<unsigned char>(input->name[0]))) return false;
    Tensor weights = random_feed({{input->name, {DType::float32, input->type.dims}}}, {}, 1, 1, ++seed)[0];
    if (input->name.starts_with("Var")) {
      for (float& weight : weights.mutable_values<float>()) weight = std::abs(weight) + 0.1F;
    }
    Value& value = model.edit(*input);
    value.initializer = weights.cast(input->type.dtype);
    value.is_input = false;
    value.declaration.reset();
    return true;
  });
  return model;
}

Model normalized(std::string_view text, int64_t opset) {
  return normalize(model_from(text, opset), opset).model;
}

void set_constant(Model& model, const std::string& name, Tensor tensor) {
  Value& value = model.edit(*values_by_name(model).at(name));
  value.type = {tensor.dtype(), to_dims(tensor.shape())};
  value.initializer = std::move(tensor);
}

std::string formula(const Model& model) {
  std::vector<std::string> outputs;
  for (const Value* output : model.graph().outputs) outputs.push_back(output->name + " = " + spell(output));
  return fmt::format("{}", fmt::join(outputs, "; "));
}

std::vector<Tensor> run(const Model& model, const Feed& feed) {
  return onnxruntime().load(to_image(model), {.threads = 1})->run(feed);
}

}  // namespace planish
