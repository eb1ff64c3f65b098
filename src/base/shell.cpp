#include "base/shell.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace planish {
namespace {

std::string quoted(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) ||
           std::string_view("_-./:=,+@%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string inner;
  for (const char c : word) inner += c == '\'' ? R"('\'')" : std::string(1, c);
  return "'" + inner + "'";
}

}  // namespace

std::string shell_line(std::span<const std::string> words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + quoted(word);
  return line;
}

std::vector<std::string> shell_words(std::string_view line) {
  std::vector<std::string> words;
  bool is_between = true;
  char quote = 0;
  for (size_t index = 0; index < line.size(); ++index) {
    const char next = line[index];
    const bool separates = quote == 0 && (next == ' ' || next == '\t');
    if (std::exchange(is_between, separates) && !separates) words.emplace_back();
    const bool escapes = next == '\\' && index + 1 < line.size() &&
                         (quote == 0 || (quote == '"' && std::string_view("\"\\$`").find(line[index + 1]) !=
                                                             std::string_view::npos));
    if (escapes) {
      words.back() += line[++index];
    } else if (quote == 0 ? next == '\'' || next == '"' : next == quote) {
      quote = quote == 0 ? next : '\0';
    } else if (!separates) {
      words.back() += next;
    }
  }
  if (quote != 0) fail<UsageError>("a quote is not closed in: {}", line);
  return words;
}

}  // namespace planish
