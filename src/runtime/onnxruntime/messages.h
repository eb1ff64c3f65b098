#pragma once

#include <string>
#include <string_view>

namespace planish::ort {

/// One line that says what the runtime's message says, without its source files, functions and status codes.
std::string plain_message(std::string_view message);

}  // namespace planish::ort
