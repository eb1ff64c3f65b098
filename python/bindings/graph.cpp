#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>

#include "base/error.h"
#include "bindings.h"
#include "graph/io.h"
#include "graph/normalize.h"
#include "graph_parts.h"

namespace planish {
namespace {

using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void def_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def(nb::new_([](int dtype, Shape shape, const Bytes& bytes) {
        return Tensor::view(dtype_from_onnx(dtype), std::move(shape),
                            std::as_bytes(std::span(bytes.data(), bytes.size())),
                            std::make_shared<Bytes>(bytes));
      }))
      .def_prop_ro("dtype", [](const Tensor& tensor) { return static_cast<int>(tensor.dtype()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro(
          "bytes",
          [](const Tensor& tensor) {
            return nb::ndarray<nb::numpy, const uint8_t>(
                reinterpret_cast<const uint8_t*>(tensor.bytes().data()), {tensor.bytes().size()});
          },
          nb::rv_policy::reference_internal);
}

Dims dims_of(const DimList& list) {
  Dims dims;
  for (const auto& dim : list) {
    const auto* size = std::get_if<int64_t>(&dim);
    dims.push_back(size ? Dim{*size} : Dim{.symbol = std::get<std::string>(dim)});
  }
  return dims;
}

// Values without a tensor are the inputs.
Model assemble(const std::vector<ValueParts>& sources, const std::vector<NodeParts>& nodes,
               const std::vector<std::string>& outputs, int64_t opset, const Metadata& metadata) {
  Model model({.ir_version = opset > 20 ? 10 : 9, .opsets = {{"", opset}}, .metadata = metadata});
  model.edit(model.graph()).name = "main";
  std::unordered_map<std::string, const Value*> values{{"", nullptr}};
  const auto declare = [&](const std::string& name) -> Value& {
    Value& value = model.add_value(model.graph(), name);
    if (!values.emplace(name, &value).second) fail<UsageError>("two tensors are named '{}'", name);
    return value;
  };
  const auto find_all = [&](const std::vector<std::string>& names) {
    Values found;
    for (const std::string& name : names) found.push_back(values.at(name));
    return found;
  };
  for (const auto& [name, dtype, dims, tensor, is_variable] : sources) {
    Value& value = declare(name);
    value.type = {dtype_from_onnx(dtype), dims ? std::optional(dims_of(*dims)) : std::nullopt};
    value.initializer = tensor;
    value.is_variable = is_variable;
    if (!tensor) model.add_input(value);
  }
  std::map<std::string, std::shared_ptr<const Group>> groups{{"", nullptr}};
  for (const auto& [name, op, inputs, results, attributes, group] : nodes) {
    if (!groups.contains(group))
      groups[group] = std::make_shared<const Group>(group, group.substr(0, group.rfind('_')));
    for (const std::string& result : results) {
      if (!result.empty()) declare(result);
    }
    model.add_node(model.graph(), nullptr,
                   {.op = op, .attributes = to_attributes(attributes), .name = name, .group = groups[group]},
                   find_all(inputs), find_all(results));
  }
  model.set_outputs(model.graph(), find_all(outputs));
  return normalize(std::move(model), opset).model;
}

std::vector<std::string> names_of(const Values& values) {
  std::vector<std::string> names;
  for (const Value* value : values) names.push_back(value ? value->name : "");
  return names;
}

void name_ports(Model& model, const std::vector<std::string>& inputs,
                const std::vector<std::string>& outputs) {
  for (const auto& [ports, names] :
       {std::tie(model.graph().inputs, inputs), std::tie(model.graph().outputs, outputs)}) {
    if (names.size() > ports.size())
      fail<UsageError>("{} names are given for {} tensors", names.size(), ports.size());
    for (size_t index = 0; index < names.size(); ++index) {
      if (ports[index]->name != names[index]) model.rename(*ports[index], names[index]);
      if (ports[index]->name != names[index]) fail<UsageError>("the name '{}' is in use", names[index]);
    }
  }
}

template <typename Part>
auto all_parts(const std::list<Part>& parts) {
  std::vector<decltype(parts_of(parts.front()))> all;
  all.reserve(parts.size());
  for (const Part& part : parts) all.push_back(parts_of(part));
  return all;
}

}  // namespace

ValueParts parts_of(const Value& value) {
  std::optional<DimList> dims;
  if (value.type.dims) {
    for (DimList& list = dims.emplace(); const Dim& dim : *value.type.dims)
      list.push_back(dim.is_fixed() ? DimList::value_type(dim.size) : dim.symbol);
  }
  return {value.name, static_cast<int>(value.type.dtype), dims, value.initializer, value.is_variable};
}

NodeParts parts_of(const Node& node) {
  AttributeMap attributes;
  for (const Attribute& attribute : node.attributes) attributes[attribute.name] = attribute.data;
  return {node.name,
          node.domain.empty() ? node.op : node.domain + "." + node.op,
          names_of(node.inputs),
          names_of(node.outputs),
          attributes,
          node.group ? node.group->name : ""};
}

Attributes to_attributes(const AttributeMap& attributes) {
  Attributes listed;
  for (const auto& [name, data] : attributes) listed.push_back({name, data});
  return listed;
}

void def_graph(nb::module_& module) {
  def_tensor(module);
  nb::class_<Model>(module, "Model")
      .def(nb::new_(&assemble))
      .def_static("load",
                  [](const Path& path, int64_t opset) {
                    return interruptibly([&](Progress&) { return normalize(load_model(path), opset).model; });
                  })
      .def_prop_ro("values", [](const Model& model) { return all_parts(model.graph().values); })
      .def_prop_ro("nodes", [](const Model& model) { return all_parts(model.graph().nodes); })
      .def_prop_ro("inputs", [](const Model& model) { return names_of(model.graph().inputs); })
      .def_prop_ro("outputs", [](const Model& model) { return names_of(model.graph().outputs); })
      .def_prop_ro("opset", [](const Model& model) { return model.opset(); })
      .def_prop_ro("metadata", [](const Model& model) { return model.metadata; })
      .def("name_ports", name_ports)
      .def("run",
           [](const Model& model, const Feed& feed) {
             return interruptibly([&](Progress&) {
               return onnxruntime().load(to_image(model), {.optimize = false})->run(feed);
             });
           })
      .def("save", [](const Model& model, const Path& path) {
        interruptibly([&](Progress&) { return save_model(model, path); });
      });
}

}  // namespace planish
