#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string>

#include "base/error.h"

namespace planish::ort {

/// The oldest release that serves, and the first whose Python package holds the library.
inline constexpr uint32_t api_version = 19;

/// ONNX Runtime's shared library, which stays loaded until the process ends.
struct Library {
  const OrtApi* api = nullptr;
  OrtEnv* environment = nullptr;
  std::string version;
  /// The 26 of 1.26.0. Entries of `api` from later releases than this must not be touched.
  uint32_t release = 0;
};

/// The first call loads `wanted`, or else onnxruntime_library().
const Library& library(const std::string& wanted = "");

inline const OrtApi& api() { return *library().api; }

/// A failed call, in the runtime's words. Sessions add which model it was.
class Failure : public Error {
 public:
  using Error::Error;
};

/// Takes over a call's result, and throws Failure if it is one.
void check(OrtStatus* status);

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

/// Calls a function of the API that returns its result through the last parameter.
template <typename T, typename Function, typename... Args>
T get(Function function, Args... args) {
  T result{};
  check(function(args..., &result));
  return result;
}

/// The same, for a result that the caller must release.
template <typename T, typename Function, typename... Args>
Owned<T> create(void (*release)(T*), Function function, Args... args) {
  return {get<T*>(function, args...), release};
}

OrtAllocator* allocator();

/// Copies and frees text that came from allocator().
std::string take_text(char* text);

}  // namespace planish::ort
