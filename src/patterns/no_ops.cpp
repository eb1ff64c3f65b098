#include "patterns/families.h"

namespace planish {

Patterns no_op_patterns() {
  const Capture x{"x"};
  return {Pattern("remove-identity", op("Identity", {x})).replace(by(x))};
}

}  // namespace planish
