#include "patterns/patterns.h"

#include "patterns/families.h"

namespace planish {

Patterns simplification_patterns() {
  Patterns all;
  for (const auto family : {no_op_patterns, constant_patterns}) {
    std::ranges::move(family(), back_inserter(all));
  }
  return all;
}

}  // namespace planish
