#pragma once

#include <span>
#include <string>

namespace planish {

/// A command line that a POSIX shell splits into just these words.
std::string shell_line(std::span<const std::string> words);

}  // namespace planish
