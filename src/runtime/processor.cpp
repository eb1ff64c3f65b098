#include "runtime/processor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace planish {
namespace {

// Indexed by the family.
constexpr auto names = std::to_array<std::string_view>({"any", "x86-avx2", "x86-vnni", "arm"});

}  // namespace

std::string_view to_string(Processor processor) { return names.at(static_cast<size_t>(processor)); }

Processor parse_processor(std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    fail<UsageError>("'{}' is not a processor; the choices are: {}", name, fmt::join(names, ", "));
  }
  return static_cast<Processor>(found - names.begin());
}

Processor this_processor() {
#if defined(__x86_64__)
  // The order of choice in ONNX Runtime's MLAS: kernels for AVX-512 replace those for AVX-VNNI, even the
  // saturating ones that it picks where AVX-512 lacks VNNI.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 ? __builtin_cpu_supports("avx512vnni") : __builtin_cpu_supports("avxvnni");
  return avx2 && vnni ? Processor::x86_vnni : Processor::x86_avx2;
#elif defined(__i386__)
  return Processor::x86_avx2;
#elif defined(__aarch64__) || defined(__arm__)
  return Processor::arm;
#else
  return Processor::any;
#endif
}

}  // namespace planish
