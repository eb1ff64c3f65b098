#pragma once

#include <span>
#include <string>
#include <vector>

namespace planish {

/// A command line that a POSIX shell splits into just these words.
std::string shell_line(std::span<const std::string> words);

/// The words of a line, by the shell's quotes and backslashes. Nothing is expanded.
std::vector<std::string> shell_words(std::string_view line);

}  // namespace planish
