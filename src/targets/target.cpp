#include "targets/target.h"

#include <fmt/ranges.h>

#include <ranges>

#include "base/error.h"
#include "targets/litert/target.h"
#include "targets/onnxruntime/target.h"
#include "targets/tensorrt/target.h"

namespace planish {

Target make_target(std::string_view name, Processor processor, std::string_view version, bool fp8) {
  static const std::map<std::string_view, Target (*)(Processor, std::string_view, bool)> registry{
      {"litert", litert_target},
      {"onnxruntime", onnxruntime_target},
      {"tensorrt", tensorrt_target},
  };
  const auto entry = registry.find(name);
  if (entry == registry.end()) {
    fail<UsageError>("target '{}' is not one of: {}", name, fmt::join(registry | std::views::keys, ", "));
  }
  return entry->second(processor, version, fp8);
}

}  // namespace planish
