#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace planish {

/// The first `count` bytes, or all of a shorter file.
std::string first_bytes(const InputFile& file, size_t count);

/// ".jpg" for "A.JPG".
std::string lower_extension(const Path& path);

/// A UTF-8 file without its byte-order mark, with every line ending in "\n".
std::string read_text(const Path& path);

/// Removes the first line from `text`, and returns it without its end.
std::string_view take_line(std::string_view& text);

/// Removes the first row of a table from `text`, and returns its cells, trimmed and unquoted.
std::vector<std::string> take_row(std::string_view& text, char separator);

/// Without white space at either end, no-break spaces included.
std::string_view trim(std::string_view text);

/// The same text with each accent joined to its letter (NFC), or apart from it (NFD) as macOS names files.
std::string compose_accents(std::string_view text);
std::string decompose_accents(std::string_view text);

/// Equal for names that differ only in case, Unicode form, or spaces against underscores and hyphens.
std::string fold_name(std::string_view name);

/// Reads "7" and "007", and also "7.0" and "7.0e+00", as data frames and NumPy write them.
std::optional<int64_t> parse_whole_number(std::string_view text);

}  // namespace planish
