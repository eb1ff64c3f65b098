#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace planish {

/// Keeps keys in the order they were written, for files that people read.
/// Sources that build or read one include <nlohmann/json.hpp> themselves.
using Json = nlohmann::ordered_json;

/// Indented text with a final newline. Names that are not UTF-8 get replacement characters.
std::string to_text(const Json& json);

}  // namespace planish
