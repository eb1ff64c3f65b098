#pragma once

#include <gmock/gmock.h>

#include "base/error.h"

namespace planish {

/// Matches a callable that throws an Error whose message holds every one of `parts`.
template <typename... Parts>
auto fails_with(const Parts&... parts) {
  return testing::ThrowsMessage<Error>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace planish
