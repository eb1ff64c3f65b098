#include "runtime/runtime.h"

#include "base/error.h"
#include "runtime/litert/runtime.h"
#include "runtime/onnxruntime/session.h"
#include "runtime/tensorrt/trtexec.h"

namespace planish {

Compiled Runtime::compile(const ModelFile& /*model*/, const CompileOptions& /*options*/,
                          Progress& /*progress*/) const {
  fail("{} builds no engines", name());
}

Measurement Runtime::measure(const ModelFile& /*engine*/, const MeasureOptions& /*options*/,
                             Progress& /*progress*/) const {
  fail("{} has no tool that times engines", name());
}

std::unique_ptr<Runtime> open_runtime(std::string_view name, const RuntimeSettings& settings) {
  if (name == "onnxruntime") return ort::open_onnxruntime(settings);
  if (name == "tensorrt") return tensorrt::open_tensorrt(settings.trtexec);
  if (name == "litert") return litert::open_litert(settings.litert_library);
  fail("Planish cannot run models on {}", name);
}

}  // namespace planish
