#pragma once

#include <charconv>
#include <optional>
#include <ranges>
#include <string_view>
#include <vector>

// Vendors' tools print by hand, and their lines can be too long for std::regex.

namespace planish {

inline std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

/// From the first `start` to the next `end`, or to the end of the text. Empty if there is no `start`.
inline std::string_view between(std::string_view text, std::string_view start, std::string_view end = "\n") {
  const size_t first = text.find(start);
  if (first == std::string_view::npos) return {};
  text.remove_prefix(first + start.size());
  return text.substr(0, text.find(end));
}

inline std::optional<double> leading_number(std::string_view text) {
  double number = 0;
  return std::from_chars(text.begin(), text.end(), number).ec == std::errc() ? std::optional(number)
                                                                             : std::nullopt;
}

inline bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace planish
