#include "tracking/fields.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <ranges>

#include "http/http.h"

namespace planish {
namespace {

using http::invalid;
using http::refuse;

const Json* find(const Json& message, const char* name) {
  if (!message.is_object()) refuse(invalid, "'{}' must be in a JSON object", name);
  const auto member = message.find(name);
  return member == message.end() || member->is_null() ? nullptr : &*member;
}

template <typename Number>
std::optional<Number> from_text(const Json& member) {
  if (!member.is_string()) return std::nullopt;
  const std::string_view text = member.get_ref<const std::string&>();
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace

std::string_view text_field(const Json& message, const char* name, size_t longest, const char* fallback) {
  const Json* member = find(message, name);
  if (!member && fallback) return fallback;
  if (!member || !member->is_string()) refuse(invalid, "'{}' is needed, as a text", name);
  const auto& text = member->get_ref<const std::string&>();
  const auto starts_character = [](unsigned char byte) { return (byte & 0xC0) != 0x80; };
  if (text.size() > longest && std::ranges::count_if(text, starts_character) > longest)
    refuse(invalid, "'{}' may have at most {} characters", name, longest);
  return text;
}

int64_t integer_field(const Json& message, const char* name, std::optional<int64_t> fallback) {
  const Json* member = find(message, name);
  const auto number = !member                       ? fallback
                      : member->is_number_integer() ? member->get<int64_t>()
                                                    : from_text<int64_t>(*member);
  if (!number) refuse(invalid, "'{}' is needed, as a whole number", name);
  return *number;
}

double real_field(const Json& message, const char* name) {
  const Json* member = find(message, name);
  const auto number = !member               ? std::nullopt
                      : member->is_number() ? member->get<double>()
                                            : from_text<double>(*member);
  if (!number) refuse(invalid, "'{}' is needed, as a number", name);
  return *number;
}

const Json& list_field(const Json& message, const char* name, size_t longest) {
  static const Json none = Json::array();
  const Json* member = find(message, name);
  if (member && (!member->is_array() || member->size() > longest))
    refuse(invalid, "'{}' must be a list of at most {}", name, longest);
  return member ? *member : none;
}

std::string_view key_field(const Json& message) {
  const std::string_view key = text_field(message, "key", longest_key);
  if (key.empty()) refuse(invalid, "a key cannot be empty");
  return key;
}

Json metric_value(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

void require_artifact_path(std::string_view path) {
  constexpr size_t longest_path = 1024;
  const auto is_odd = [](const auto& range) {
    const std::string_view part(range.begin(), range.end());
    return part.empty() || part == "." || part == ".." ||
           std::ranges::any_of(part, [](unsigned char c) { return c < ' ' || c == '\\'; });
  };
  if (path.empty() || path.size() > longest_path ||
      std::ranges::any_of(std::views::split(path, '/'), is_odd) || Json::parse(to_text(path)) != path)
    refuse(invalid, "an artifact's path must be relative and in UTF-8, without '..', and of at most {} bytes",
           longest_path);
}

}  // namespace planish
