#pragma once

// Private to this folder: the simplifications, one family to a file.

#include "patterns/operands.h"

namespace planish {

Patterns no_op_patterns();
Patterns constant_patterns();

}  // namespace planish
