#include "runtime/litert/library.h"

#include <dlfcn.h>

#include "base/error.h"
#include "runtime/litert/runtime.h"
#include "runtime/packages.h"
#include "runtime/text.h"

namespace planish::litert {
namespace {

constexpr const char* library_name = "libLiteRt.so";
constexpr std::string_view remedy =
    "Run `pip install 'ai-edge-litert>=2.3,<3'`, or name that package's folder by PLANISH_LITERT or a "
    "device's --litert-library";

// The interface has changed between releases, and the library does not tell its own.
std::string version_of(const Path& file) {
  const Path script = file.parent_path() / "__init__.py";
  if (!std::filesystem::exists(script))
    fail("'{}' is not in LiteRT's Python package. {}", file.string(), remedy);
  const std::string version(between(read_file(script), "__version__ = \"", "\""));
  if (leading_number(between(version, ".", ".")) < 3 || !version.starts_with("2."))
    fail("'{}' is LiteRT {}, whose interface Planish does not know. {}", file.string(), version, remedy);
  return version;
}

Handle quiet_environment(void* handle) {
  struct Option {
    int32_t tag;
    alignas(8) int32_t type;
    int64_t value;
  };
  constexpr int32_t integer = 2;
  // Only the CPU's accelerator is registered, and nothing is logged.
  const std::array options{Option{24, integer, 1}, Option{25, integer, 4}};
  const auto create =
      reinterpret_cast<Status (*)(int, const Option*, Handle*)>(::dlsym(handle, "LiteRtCreateEnvironment"));
  Handle environment = nullptr;
  if (create(options.size(), options.data(), &environment) != 0) fail("LiteRT does not start");
  return environment;
}

Library open_library(Path file) {
  if (file.empty()) fail("LiteRT is not installed. {}", remedy);
  if (std::filesystem::is_directory(file)) file /= library_name;
  void* handle = ::dlopen(std::filesystem::absolute(file).c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) fail("cannot load LiteRT ({}). {}", ::dlerror(), remedy);
  Library api{.version = version_of(file)};
  const auto bind = [&]<typename Function>(Function& function, const std::string& name) {
    function = reinterpret_cast<Function>(::dlsym(handle, ("LiteRt" + name).c_str()));
    if (!function) fail("'{}' lacks LiteRt{}. {}", file.string(), name, remedy);
  };
  bind(api.CreateModelFromBuffer, "CreateModelFromBuffer");
  bind(api.DestroyModel, "DestroyModel");
  bind(api.CreateOptions, "CreateOptions");
  bind(api.DestroyOptions, "DestroyOptions");
  bind(api.SetOptionsHardwareAccelerators, "SetOptionsHardwareAccelerators");
  bind(api.CreateOpaqueOptions, "CreateOpaqueOptions");
  bind(api.AddOpaqueOptions, "AddOpaqueOptions");
  bind(api.CreateCompiledModel, "CreateCompiledModel");
  bind(api.DestroyCompiledModel, "DestroyCompiledModel");
  bind(api.CompiledModelResizeInputTensor, "CompiledModelResizeInputTensor");
  bind(api.GetCompiledModelOutputTensorLayouts, "GetCompiledModelOutputTensorLayouts");
  bind(api.CreateManagedTensorBuffer, "CreateManagedTensorBuffer");
  bind(api.GetTensorBufferHostMemory, "GetTensorBufferHostMemory");
  bind(api.DestroyTensorBuffer, "DestroyTensorBuffer");
  bind(api.RunCompiledModel, "RunCompiledModel");
  bind(api.CompiledModelGetErrorMessages, "CompiledModelGetErrorMessages");
  bind(api.CompiledModelGetProfiler, "CompiledModelGetProfiler");
  bind(api.StartProfiler, "StartProfiler");
  bind(api.GetNumProfilerEvents, "GetNumProfilerEvents");
  bind(api.GetProfilerEvents, "GetProfilerEvents");
  api.environment = quiet_environment(handle);
  return api;
}

}  // namespace

std::string default_library() {
  if (const char* chosen = std::getenv("PLANISH_LITERT"); chosen && *chosen) return chosen;
  for (const Path& package : python_packages("ai_edge_litert")) {
    if (std::filesystem::exists(package / library_name)) return package / library_name;
  }
  return "";
}

const Library& library(const std::string& wanted) {
  // Never destroyed, because Python may drop a session after static destructors have run.
  static const Library* const loaded = new Library(open_library(wanted.empty() ? default_library() : wanted));
  return *loaded;
}

}  // namespace planish::litert
