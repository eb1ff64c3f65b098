// For the cloud that runs LiteRT's benchmark_model.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <nlohmann/json.hpp>

#include "bindings.h"
#include "deploy/profiling.h"
#include "runtime/litert/ports.h"

namespace planish {

void def_benchmark_model(nb::module_& module) {
  module.def(
      "benchmark_flags",
      [](const std::string& device, const Path& model, int threads, std::optional<size_t> runs,
         size_t burn_ins, bool layers) {
        MeasureOptions options{.warmup_runs = burn_ins, .layers = layers, .threads = threads};
        if (runs) std::tie(options.runs, options.seconds) = std::pair(*runs, 0);
        const litert::File file = litert::decode(MappedFile(model).bytes(), model.string());
        std::vector<std::string> flags = litert::input_flags(file, litert::shapes_to_time(file, {}));
        std::ranges::move(litert::benchmark_flags(find_device(device).benchmark, options),
                          back_inserter(flags));
        return flags;
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  def_command<std::string, Path>(
      module, "read_benchmark_log", [](const std::string& text, const Path& model, Progress&) {
        const litert::File file = litert::decode(MappedFile(model).bytes(), model.string());
        return to_json(litert::read_benchmark_log(text, file).measurement);
      });
}

}  // namespace planish
