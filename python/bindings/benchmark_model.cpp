// For the cloud that runs LiteRT's benchmark_model.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "bindings.h"
#include "deploy/profiling.h"

namespace planish {

void def_benchmark_model(nb::module_& module) {
  module.def(
      "benchmark_flags",
      [](const std::string& device, int threads, std::optional<size_t> runs, size_t burn_ins, bool layers) {
        MeasureOptions options{.warmup_runs = burn_ins, .layers = layers, .threads = threads};
        if (runs) std::tie(options.runs, options.seconds) = std::pair(*runs, 0);
        return litert::benchmark_flags(find_device(device).benchmark, options);
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  def_command<std::string, Path>(
      module, "read_benchmark_log", [](const std::string& text, const Path& model, Progress&) {
        const litert::File file = litert::decode(MappedFile(model).bytes(), model.string());
        return to_json(litert::read_benchmark_log(text, file).measurement);
      });
}

}  // namespace planish
