#include "cli/text.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace planish::cli {

std::string table(const std::vector<Row>& rows, size_t text_columns) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string lines;
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      lines += column == 0 ? "" : "  ";
      lines += column < text_columns ? fmt::format("{:<{}}", row[column], widths[column])
                                     : fmt::format("{:>{}}", row[column], widths[column]);
    }
    lines.erase(lines.find_last_not_of(' ') + 1);
    lines += '\n';
  }
  return lines;
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text;
}

std::string text(const Json& json) { return printable(json); }

double number(const Json& json) { return json.get<double>(); }

std::string size(const Json& bytes) {
  return number(bytes) < 1e6 ? fmt::format("{:.1f} kB", number(bytes) / 1e3)
                             : fmt::format("{:.1f} MB", number(bytes) / 1e6);
}

std::string place(const Json& device) {
  if (device.contains("service"))
    return fmt::format("{} on {}", text(device["service"]), text(device["name"]));
  if (device["threads"].is_null()) {
    return fmt::format("{} on {}{}", text(device["runtime"]),
                       device["name"] == "local" ? "" : text(device["name"]) + ", ",
                       text(device["provider"]));
  }
  return fmt::format("{}{} on {}{}, {} threads", text(device["runtime"]),
                     device["provider"] == "CPU" ? "" : " with " + text(device["provider"]),
                     device["name"] == "local" ? "" : text(device["name"]) + ", ", text(device["processor"]),
                     device["threads"].get<int>());
}

}  // namespace planish::cli
