#pragma once

#include "targets/target.h"

namespace planish {

Target litert_target(Processor processor, std::string_view version, bool fp8);

namespace litert {

std::vector<KernelRule> kernels();

/// For a model that may hold Q/DQ: operators that the file lacks become ones that it has.
Patterns conversions();

/// Gives each spatial operator its channels last, and moves the Transposes that this takes until they cancel.
Patterns layout_patterns();

}  // namespace litert
}  // namespace planish
