#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <future>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/progress.h"

namespace planish {

namespace nb = nanobind;

void def_graph(nb::module_& module);
void def_patterns(nb::module_& module);
void def_tracking(nb::module_& module);
void def_benchmark_model(nb::module_& module);
void def_training(nb::module_& module);

/// Hands notes to the logger "planish", whose warnings Python prints by default.
class LoggedProgress final : public Progress {
  void on_note(std::string_view text) override {
    const nb::gil_scoped_acquire held;
    const nb::object message = nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
    nb::module_::import_("logging").attr("getLogger")("planish").attr("warning")("%s", message);
  }
};

/// Python handles signals on its own thread alone, so `job` runs on another, without the GIL, while this one
/// watches for Ctrl-C.
template <typename Job>
auto interruptibly(Job job) {
  LoggedProgress progress;
  auto result = std::async(std::launch::async, std::move(job), std::ref(progress));
  const auto is_done = [&] {
    const nb::gil_scoped_release released;
    return result.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
  };
  while (!is_done()) {
    if (PyErr_CheckSignals() == 0) continue;
    progress.cancel();
    while (!is_done()) continue;
    throw nb::python_error();
  }
  return result.get();
}

/// Binds a command, whose last parameter is its progress.
template <typename... Args, typename Command>
void def_command(nb::module_& module, const char* name, Command command) {
  module.def(name, [command](const Args&... args) {
    const Json result = interruptibly([&](Progress& progress) { return command(args..., progress); });
    return nb::module_::import_("json").attr("loads")(to_text(result));
  });
}

/// The core copies and drops functions on its own threads, where Python's reference counts are out of bounds.
inline std::shared_ptr<nb::callable> share(nb::callable function) {
  return {new nb::callable(std::move(function)), [](nb::callable* callable) {
            const nb::gil_scoped_acquire held;
            delete callable;
          }};
}

}  // namespace planish
