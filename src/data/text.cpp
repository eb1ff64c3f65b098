#include "data/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <memory>

#include "base/error.h"

namespace planish {
namespace {

constexpr size_t max_text_bytes = size_t{1} << 30;

// Empty if the text is not UTF-8.
std::optional<std::string> map_unicode(std::string_view text, int options) {
  utf8proc_uint8_t* mapped = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                                 &mapped, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, decltype(&std::free)> cleanup(mapped, std::free);
  if (size < 0) return std::nullopt;
  return std::string(mapped, mapped + size);
}

std::string map_or_keep(std::string_view text, int options) {
  return map_unicode(text, options).value_or(std::string(text));
}

// Reads up to the closing quote; a doubled quote stands for one. Empty if the cell is not quoted as a whole.
std::optional<std::string> take_quoted(std::string_view& text, std::string_view ends) {
  const size_t opening = text.find_first_not_of(' ');
  if (opening == std::string_view::npos || text[opening] != '"') return std::nullopt;
  std::string cell;
  for (size_t at = opening + 1; at < text.size(); ++at) {
    const bool quote = text[at] == '"';
    if (quote) ++at;
    if (quote && !text.substr(at).starts_with('"')) {
      const size_t end = std::min(text.find_first_of(ends, at), text.size());
      if (!trim(text.substr(at, end - at)).empty()) break;
      text.remove_prefix(end);
      return cell;
    }
    cell += text[at];
  }
  return std::nullopt;
}

std::optional<int64_t> parse_exponent(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  // Programs always sign the exponent, which tells it from a name such as "1e3".
  const bool whole = error == std::errc() && end == text.end() && text.find('+') != std::string_view::npos &&
                     std::abs(number) < 1e15 && number == std::floor(number);
  return whole ? std::optional(static_cast<int64_t>(number)) : std::nullopt;
}

}  // namespace

std::string first_bytes(const InputFile& file, size_t count) {
  std::string bytes(std::min(count, file.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string lower_extension(const Path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return extension;
}

std::string read_text(const Path& path) {
  const InputFile file(path);
  if (file.size() > max_text_bytes) fail("'{}' is larger than the limit of 1 GiB for text", path.string());
  const std::string bytes = first_bytes(file, file.size());
  std::string_view rest = bytes;
  if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
  std::string text;
  text.reserve(rest.size() + 1);
  for (size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    if (line.find('\0') != std::string_view::npos || !map_unicode(line, 0)) {
      fail("line {} of '{}' is not UTF-8 text: if this is a list, save it as UTF-8", number, path.string());
    }
    text.append(line) += '\n';
  }
  return text;
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

std::vector<std::string> take_row(std::string_view& text, char separator) {
  const std::string ends{separator, '\n'};
  std::vector<std::string> cells;
  while (true) {
    std::optional<std::string> cell = take_quoted(text, ends);
    if (!cell) {
      cell = text.substr(0, text.find_first_of(ends));
      text.remove_prefix(cell->size());
    }
    cells.emplace_back(trim(*cell));
    const bool last = text.empty() || text.front() == '\n';
    if (!text.empty()) text.remove_prefix(1);
    if (last) return cells;
  }
}

std::string_view trim(std::string_view text) {
  constexpr auto blanks = std::to_array<std::string_view>({" ", "\t", "\n", "\u00a0", "\u200b", "\ufeff"});
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : blanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string compose_accents(std::string_view text) { return map_or_keep(text, UTF8PROC_COMPOSE); }

std::string decompose_accents(std::string_view text) { return map_or_keep(text, UTF8PROC_DECOMPOSE); }

std::string fold_name(std::string_view name) {
  constexpr int options = UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_LUMP;
  std::string folded;
  for (const char letter : map_or_keep(name, options)) {
    const bool gap = letter == ' ' || letter == '_' || letter == '-' || letter == '\t';
    if (!gap || !folded.ends_with(' ')) folded += gap ? ' ' : letter;
  }
  return std::string(trim(folded));
}

std::optional<int64_t> parse_whole_number(std::string_view text) {
  if (text.find_first_of("eE") != std::string_view::npos) return parse_exponent(text);
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::string_view rest = text.substr(end - text.data());
  // "1.000" is a thousand in much of the world.
  if (error != std::errc() || !(rest.empty() || rest == ".0" || rest == ".00")) return std::nullopt;
  return number;
}

}  // namespace planish
