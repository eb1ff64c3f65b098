#include "deploy/conversion.h"

#include <nlohmann/json.hpp>

#include "deploy/build_shapes.h"
#include "graph/io.h"
#include "runtime/litert/file.h"

namespace planish {
namespace {

class Converting final : public Runtime {
 public:
  Converting(const Conversion& conversion, const Runtime& inner) : conversion_(conversion), inner_(inner) {}

  std::string_view name() const override { return inner_.name(); }
  std::string version() const override { return inner_.version(); }
  std::string provider() const override { return inner_.provider(); }
  std::string peculiarities() const override { return inner_.peculiarities(); }
  std::string results_from() const override { return inner_.results_from(); }

  std::unique_ptr<Session> load(const Artifact& artifact, const SessionOptions& options) const override {
    const auto& image = std::get<ModelImage>(artifact);
    return inner_.load(image_of_file(conversion_.convert(from_image(image)), image.label), options);
  }

 private:
  const Conversion& conversion_;
  const Runtime& inner_;
};

}  // namespace

Conversion::Conversion(Job& job, const std::vector<const Dataset*>& data)
    : job_(job), shapes_(choose_ranges(job, data)) {}

Model Conversion::with_fixed_sizes(Model model) const {
  fix_dimensions(model, shapes_);
  return model;
}

Tensor Conversion::convert(Model model) const {
  model.files = job_.original().files;
  return job_.target().converter->convert(with_fixed_sizes(std::move(model)), job_.settings().ports);
}

std::unique_ptr<Runtime> Conversion::through(const Runtime& runtime) const {
  return std::make_unique<Converting>(*this, runtime);
}

Json describe_ports(const Tensor& file) {
  const litert::File read = litert::decode(file.bytes(), "the converted model");
  Json json;
  for (const auto& [key, ports] : {std::pair{"inputs", &read.inputs}, {"outputs", &read.outputs}}) {
    json[key] = Json::array();
    for (const litert::FilePort& port : *ports) {
      const litert::FileTensor& tensor = read.tensors[port.tensor];
      json[key].push_back({{"name", port.name}, {"type", to_string(tensor.dtype)}, {"shape", tensor.shape}});
      if (const auto& codes = tensor.quantization)
        json[key].back().update({{"scale", codes.scales[0]}, {"zero_point", codes.zero_points[0]}});
    }
  }
  return json;
}

}  // namespace planish
