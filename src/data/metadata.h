#pragma once

#include <functional>

#include "base/json.h"
#include "base/signature.h"

namespace planish {

/// Calls `read` with the JSON under `key`, if the model has that key. Checks the version, and adds the key to
/// any error.
void read_metadata(const Signature& model, const std::string& key,
                   const std::function<void(const Json&)>& read);

}  // namespace planish
