// ONNX's own converter cannot lower most of the operators that changed after opset 17.
#include <numbers>

#include "base/error.h"
#include "graph/shapes.h"
#include "patterns/operands.h"
#include "targets/tensorrt/target.h"

namespace planish::tensorrt {
namespace {

class Lowering {
 public:
  Lowering(Model& model, const Node& node) : model_(model), node_(node) {}

  void run() {
    if (node_.is("Gelu")) return replace_by(gelu(node_.inputs[0]));
    if (node_.is("Mish"))
      return replace_by(op("Mul", {node_.inputs[0], op("Tanh", {op("Softplus", {node_.inputs[0]})})}));
    if (node_.op.starts_with("Reduce") && !node_.is("ReduceSum")) return reduce();
    if (node_.is("Split") && node_.find<int64_t>("num_outputs")) return split();
    if (node_.is("GridSample")) {
      const auto mode = node_.get<std::string>("mode", "linear");
      model_.edit(node_).attributes = with(node_.attributes, "mode", mode == "nearest" ? mode : "bi" + mode);
    }
    // What later opsets added, where it says what the earlier ones did.
    if (node_.is("Cast") || is_quantizer(node_)) drop_if("saturate", int64_t{1});
    if (is_quantizer(node_)) drop_if("block_size", int64_t{0});
    if (node_.is("Resize")) {
      drop_if("antialias", int64_t{0});
      drop_if("keep_aspect_ratio_policy", std::string("stretch"));
    }
    if (node_.is("AveragePool"))
      drop_if("dilations", Integers(node_.get<Integers>("kernel_shape", {}).size(), 1));
    if (node_.is("Pad") && node_.get<std::string>("mode", "") == "wrap") refuse("it wraps around");
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    fail("{} node '{}': {}", node_.op, node_.name, why);
  }

  template <typename T>
  void drop_if(std::string_view name, const T& neutral) {
    if (node_.get<T>(name, neutral) == neutral)
      std::erase_if(model_.edit(node_).attributes,
                    [&](const Attribute& attribute) { return attribute.name == name; });
  }

  const Value* op(const std::string& name, Values inputs, Attributes attributes = {}) {
    const Operation operation{
        .op = name, .attributes = std::move(attributes), .name = node_.name + "/" + name};
    return model_.emit(*node_.graph, &node_, operation, std::move(inputs)).output();
  }

  const Value* constant(Tensor tensor) {
    return model_.add_constant(*node_.graph, node_.name + "/constant", std::move(tensor));
  }
  const Value* number(double value) {
    return constant(Tensor::scalar(value).cast(node_.inputs[0]->type.dtype));
  }

  void hand_over(const Value& from, const Value& to) {
    model_.edit(to).type = from.type;
    model_.replace_uses(from, to);
    model_.move_output(from, to);
  }

  void replace_by(const Value* result) {
    hand_over(*node_.output(), *result);
    const std::string name = node_.name;
    model_.erase_unused(node_.graph, {node_.output()});
    model_.rename(*result->producer, name);
  }

  // In the order of PyTorch's exporter, which TensorRT fuses.
  const Value* gelu(const Value* x) {
    const Value* curve = nullptr;
    if (node_.get<std::string>("approximate", "none") == "tanh") {
      const Value* cubic = op("Mul", {op("Mul", {op("Mul", {x, x}), x}), number(0.044715)});
      curve =
          op("Tanh",
             {op("Mul", {op("Add", {x, cubic}), number(std::numbers::sqrt2 * std::numbers::inv_sqrtpi)})});
    } else {
      curve = op("Erf", {op("Div", {x, number(std::numbers::sqrt2)})});
    }
    return op("Mul", {op("Mul", {x, op("Add", {curve, number(1)})}), number(0.5)});
  }

  void reduce() {
    const auto axes = integers(node_, "axes", 1);
    if (!axes || (axes->empty() && node_.get<int64_t>("noop_with_empty_axes", 0) != 0))
      refuse("its axes are not a constant list");
    Attributes attributes{{"keepdims", node_.get<int64_t>("keepdims", 1)}};
    if (!axes->empty()) attributes.push_back({"axes", *axes});
    replace_by(op(node_.op, {node_.inputs[0]}, attributes));
  }

  void split() {
    const auto size = node_.inputs[0]->size(node_.get<int64_t>("axis", 0));
    if (!size) refuse("it divides an axis of free size");
    const auto count = std::ssize(node_.outputs);
    Integers sizes(count, (*size + count - 1) / count);
    sizes.back() = *size - sizes[0] * (count - 1);
    const Operation operation{
        .op = "Split", .attributes = {{"axis", node_.get<int64_t>("axis", 0)}}, .name = node_.name};
    const Node& lowered = model_.emit(*node_.graph, &node_, operation,
                                      {node_.inputs[0], constant(Tensor::vector(sizes))}, count);
    for (int64_t index = 0; index < count; ++index) {
      if (node_.outputs[index]) hand_over(*node_.outputs[index], *lowered.outputs[index]);
    }
  }

  Model& model_;
  const Node& node_;
};

}  // namespace

Model to_opset_17(Model model) {
  constexpr int64_t opset = 17;
  constexpr int64_t its_ir_version = 8;
  if (model.opset() <= opset) return model;
  try {
    infer_shapes(model);
    for (const Node* node : all_nodes(model.graph())) {
      if (node->domain.empty()) Lowering(model, *node).run();
    }
    model.erase_unused();
    model.opsets[""] = opset;
    model.ir_version = its_ir_version;
    for (const Node* node : all_nodes(model.graph())) {
      if (node->domain.empty() && !operator_version(model, *node))
        fail("{} node '{}' is of a later opset", node->op, node->name);
      check_node(model, *node);
    }
  } catch (const Error& error) {
    fail("cannot write '{}' in opset 17, for TensorRT 8.6: {}; export the model in that opset", model.label(),
         error.what());
  }
  return model;
}

}  // namespace planish::tensorrt
