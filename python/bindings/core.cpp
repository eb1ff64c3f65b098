#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/installation.h"
#include "bindings.h"
#include "deploy/commands.h"
#include "graph/io.h"
#include "runtime/packages.h"

namespace planish {
namespace {

// A message may quote a file's name or contents, which need not be UTF-8.
template <typename Exception>
nb::handle def_exception(nb::module_& module, const char* name, nb::handle bases) {
  const nb::handle type = nb::exception<Exception>(module, name, bases);
  const auto translate = [](const std::exception_ptr& thrown, void* python_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Exception& error) {
      const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
      PyErr_SetObject(static_cast<PyObject*>(python_type), message.ptr());
    }
  };
  nb::register_exception_translator(translate, type.ptr());
  return type;
}

// A read-only view that keeps the elements alive. Types that NumPy lacks come as float32.
nb::object to_numpy(const Tensor& tensor) {
  if (tensor.dtype() == DType::string) return nb::cast(tensor.string_values());
  if (!is_numeric(tensor.dtype())) return nb::none();
  auto* kept = new Tensor(tensor.dtype() == DType::bfloat16 ? tensor.cast(DType::float32) : tensor);
  const nb::capsule owner(kept, [](void* pointer) noexcept { delete static_cast<Tensor*>(pointer); });
  const nb::ndarray<nb::numpy, const uint8_t> bytes(reinterpret_cast<const uint8_t*>(kept->bytes().data()),
                                                    {kept->bytes().size()}, owner);
  return nb::cast(bytes).attr("view")(to_string(kept->dtype())).attr("reshape")(kept->shape());
}

nb::list to_numpy(const std::vector<Tensor>& tensors) {
  nb::list arrays;
  for (const Tensor& tensor : tensors) arrays.append(to_numpy(tensor));
  return arrays;
}

ScoreFunction score_function(nb::callable score) {
  return [shared = share(std::move(score))](const Dataset& data, size_t feed, const Outputs& outputs) {
    const Feed inputs = data.feed(feed);
    const nb::gil_scoped_acquire held;
    return nb::cast<double>(
        (*shared)(to_numpy(outputs), data.describe(feed), to_numpy(inputs), data.labels(feed)));
  };
}

void def_options(nb::module_& module) {
  nb::class_<JobOptions>(module, "JobOptions")
      .def(nb::init<Path, std::string, std::string, Path, Settings, std::vector<std::string>>());
  nb::class_<PreprocessOptions>(module, "PreprocessOptions")
      .def(nb::init<>())
      .def_rw("preset", &PreprocessOptions::preset)
      .def_rw("resize", &PreprocessOptions::resize)
      .def_rw("crop", &PreprocessOptions::crop)
      .def_rw("interpolation", &PreprocessOptions::interpolation)
      .def_rw("mean", &PreprocessOptions::mean)
      .def_rw("std", &PreprocessOptions::std)
      .def_rw("fit", &PreprocessOptions::fit)
      .def_rw("pad", &PreprocessOptions::pad)
      .def_rw("bgr", &PreprocessOptions::bgr)
      .def_rw("pixel_range", &PreprocessOptions::pixel_range);
  nb::class_<DataOptions>(module, "DataOptions").def(nb::init<Path, PreprocessOptions, Path>());
  nb::class_<QuantizeOptions>(module, "QuantizeOptions").def(nb::init<JobOptions, DataOptions, bool>());
  nb::class_<DeployOptions>(module, "DeployOptions")
      .def(nb::init<QuantizeOptions, Path, int, MetricOptions, double, std::optional<double>, std::string,
                    int, std::string>());
  nb::class_<MetricOptions>(module, "MetricOptions")
      .def(nb::init<>())
      .def_rw("name", &MetricOptions::name)
      .def_rw("layout", &MetricOptions::layout)
      .def("set_score", [](MetricOptions& options, nb::callable score) {
        options.score = score_function(std::move(score));
      });
  nb::class_<RunOptions>(module, "RunOptions").def(nb::init<Path, std::string, int>());
  nb::class_<ProfileOptions>(module, "ProfileOptions")
      .def(nb::init<RunOptions, std::string, std::string, double, std::optional<int64_t>, int64_t, int64_t,
                    Path, Path>());
}

}  // namespace
}  // namespace planish

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter
NB_MODULE(_core, module) {
  using namespace planish;
  const nb::handle error = def_exception<Error>(module, "Error", PyExc_RuntimeError);
  def_exception<UsageError>(module, "UsageError", nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  def_options(module);
  def_graph(module);
  def_patterns(module);
  def_training(module);
  def_tracking(module);
  // Patterns live in lists of modules, which Python may not free before it ends.
  nb::set_leak_warnings(false);
  module.def("version", version);
  module.def("set_python_package", set_python_package);
  module.def("set_python", set_python);
  def_benchmark_model(module);
  module.def("resave", [](const Path& model, const Path& output) { save_model(load_model(model), output); });
  def_command<JobOptions>(module, "check", check);
  def_command<JobOptions, Path>(module, "plan", write_plan);
  def_command<JobOptions, Path>(module, "transform", transform);
  def_command<QuantizeOptions, Path>(module, "compile", compile);
  def_command<QuantizeOptions, Path>(module, "quantize", quantize);
  def_command<DeployOptions, Path>(module, "deploy", deploy);
  def_command<ProfileOptions>(module, "profile", profile);
  def_command<RunOptions, DataOptions, Path, MetricOptions>(module, "eval", eval);
  def_command<RunOptions, DataOptions, Path>(module, "invoke", invoke);
  def_command<std::string>(module, "add_device", [](const std::string& device, Progress&) {
    return add_device(find_device(device));
  });
  def_command<std::string>(module, "find_device", [](const std::string& device, Progress&) {
    return describe(find_device(device));
  });
  def_command<>(module, "list_devices", [](Progress&) { return list_devices(); });
  def_command<std::string>(module, "remove_device",
                           [](const std::string& name, Progress&) { return remove_device(name); });
  def_command<std::string, std::string>(module, "test_device", test_device);
}
