#include "runtime/onnxruntime/library.h"

#include <dlfcn.h>

#include <charconv>
#include <cstdlib>

#include "base/installation.h"
#include "runtime/onnxruntime/messages.h"
#include "runtime/packages.h"
#include "runtime/runtime.h"

#ifdef __SANITIZE_ADDRESS__
// The runtime's copy of cpuinfo loses a few bytes as it starts.
extern "C" const char* __lsan_default_suppressions() { return "leak:cpuinfo_"; }
extern "C" const char* __lsan_default_options() { return "print_suppressions=0"; }
#endif

namespace planish {
namespace {

constexpr std::string_view remedy =
    "Run `pip install onnxruntime` (1.19 or later), or name a libonnxruntime.so by PLANISH_ONNXRUNTIME "
    "or a device's --library";

std::string library_in(const Path& package) {
  const auto files = entries_starting_with(package / "capi", "libonnxruntime.so.");
  return files.empty() ? "" : files.front();
}

void discard_log(void*, OrtLoggingLevel, const char*, const char*, const char*, const char*) {}

ort::Library open_library(const std::string& wanted) {
  const std::string packaged = wanted.empty() ? onnxruntime_library() : library_in(wanted);
  const std::string file = packaged.empty() ? wanted : packaged;
  // RTLD_LOCAL keeps it apart from the second copy of the runtime inside Python's module.
  void* handle = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) fail("cannot load ONNX Runtime ({}). {}", ::dlerror(), remedy);
  const auto entry = reinterpret_cast<decltype(&OrtGetApiBase)>(::dlsym(handle, "OrtGetApiBase"));
  if (entry == nullptr) fail("'{}' is not ONNX Runtime. {}", file, remedy);

  ort::Library library{.version = entry()->GetVersionString()};
  // Asking an older library for the API would make it print a complaint.
  const std::string_view minor = std::string_view(library.version).substr(library.version.find('.') + 1);
  std::from_chars(minor.begin(), minor.end(), library.release);
  if (library.release < ort::api_version) {
    fail("'{}' is ONNX Runtime {}, which is too old. {}", file, library.version, remedy);
  }
  library.api = entry()->GetApi(ort::api_version);

  const OrtApi& api = *library.api;
  const auto require = [&](OrtStatus* status) {
    const ort::Owned<OrtStatus> failure(status, api.ReleaseStatus);
    if (failure) fail("cannot start ONNX Runtime: {}", ort::plain_message(api.GetErrorMessage(status)));
  };
  require(api.CreateEnvWithCustomLogger(discard_log, nullptr, ORT_LOGGING_LEVEL_FATAL, "planish",
                                        &library.environment));
  require(api.DisableTelemetryEvents(library.environment));
  return library;
}

}  // namespace

std::string onnxruntime_library() {
  if (const char* chosen = std::getenv("PLANISH_ONNXRUNTIME"); chosen && *chosen) return chosen;
  for (const Path& package : python_packages("onnxruntime")) {
    if (std::string file = library_in(package); !file.empty()) return file;
  }
  const Path beside = installation_prefix() / "lib/libonnxruntime.so.1";
  return std::filesystem::exists(beside) ? beside : beside.filename();
}

const ort::Library& ort::library(const std::string& wanted) {
  // Never destroyed, because Python may drop a session after static destructors have run.
  static const Library* const loaded = new Library(open_library(wanted));
  return *loaded;
}

void ort::check(OrtStatus* status) {
  const Owned<OrtStatus> failure(status, api().ReleaseStatus);
  if (failure) throw Failure(plain_message(api().GetErrorMessage(status)));
}

OrtAllocator* ort::allocator() { return get<OrtAllocator*>(api().GetAllocatorWithDefaultOptions); }

std::string ort::take_text(char* text) {
  std::string copy = text;
  check(api().AllocatorFree(allocator(), text));
  return copy;
}

}  // namespace planish
