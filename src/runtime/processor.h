#pragma once

#include <string>
#include <string_view>

namespace planish {

/// Families of processors whose 8-bit kernels differ in their arithmetic.
enum class Processor {
  any,       ///< Stands for all of the others.
  x86_avx2,  ///< Every x86 without VNNI, where sums of two products saturate at 16 bits.
  x86_vnni,
  arm,
};

/// "any", "x86-avx2", "x86-vnni" or "arm".
std::string_view to_string(Processor processor);

/// Throws a UsageError that lists the choices.
Processor parse_processor(std::string_view name);

/// The family that this program runs on; `any` for one that is neither x86 nor Arm.
Processor this_processor();

}  // namespace planish
